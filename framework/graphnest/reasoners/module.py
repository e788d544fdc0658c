"""Reasoners as a module."""

from graphnest.di import module
from graphnest.reasoners.asking import Asker
from graphnest.reasoners.loop import ToolLoop
from graphnest.reasoners.reasoners import Reasoners


@module(providers=[Asker, ToolLoop, Reasoners], exports=[ToolLoop, Reasoners], is_global=True)
class ReasonersModule: ...
