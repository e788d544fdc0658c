"""The providers of versions and assistants."""

from graphnest.di import module
from graphnest.graphs.assistants import Assistants
from graphnest.graphs.versions import Versions


@module(providers=[Versions, Assistants], exports=[Versions, Assistants], is_global=True)
class GraphsModule: ...
