"""The console, on every service."""

from graphnest.console.assets import Assets
from graphnest.console.controller import ConsoleController
from graphnest.di import module


@module(providers=[Assets], controllers=[ConsoleController])
class ConsoleModule: ...
