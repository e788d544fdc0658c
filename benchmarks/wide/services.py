"""The services that several measurements share, and the seeded text that they are sent."""

from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState

from benchmarks.apps.graphs import Graph, chat
from benchmarks.apps.setup import NAME
from benchmarks.upstream import script
from graphnest import AbstractGraphBuilder, UniversalGraphModule, module


def service(
    name: str = NAME, *, builders: Sequence[Any] = (), providers: Sequence[Any] = (), imports: Sequence[Any] = ()
) -> type:
    @module(imports=[UniversalGraphModule.for_root(name=name, builders=builders), *imports], providers=providers)
    class Root: ...

    return Root


def serving(graph: Graph, imports: Sequence[Any] = ()) -> type:
    class Builder(AbstractGraphBuilder):
        version = "1.0.0"

        async def build_graph(self) -> Graph:
            return graph

    return service(builders=[Builder], imports=imports)


def text(seed: int, words: int = 30) -> str:
    return " ".join(script.prose(seed, words))


def receipt(texts: Iterable[str]) -> str:
    """An answer that follows from every text and their order."""
    return f"Read {script.digest(texts)}."


def receipts() -> type:
    """A service that answers with the receipt of its whole thread."""

    async def answer(state: MessagesState) -> dict[str, Any]:
        return {"messages": [AIMessage(receipt(str(message.content) for message in state["messages"]))]}

    return serving(chat(answer))
