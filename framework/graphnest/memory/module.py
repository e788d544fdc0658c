"""The memory's providers."""

from langgraph.store.base import BaseStore

from graphnest.di import Provider, module
from graphnest.memory.embedder import Embedder
from graphnest.memory.items import Items
from graphnest.memory.memory import Memory
from graphnest.memory.records import Tables
from graphnest.memory.search.finder import Finder
from graphnest.memory.settings import MemorySettings
from graphnest.memory.writer import Writer


def _graph_store(memory: Memory) -> BaseStore:
    return memory.store("user")


@module(
    providers=[
        Embedder,
        Finder,
        Items,
        Memory,
        MemorySettings,
        Tables,
        Writer,
        Provider(BaseStore, use_factory=_graph_store),
    ],
    exports=[Memory, MemorySettings, BaseStore],
    is_global=True,
)
class MemoryModule: ...
