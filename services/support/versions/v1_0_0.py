"""Version 1: a plain conversation."""

from dataclasses import dataclass
from typing import Any

from langgraph.graph import START, MessagesState, StateGraph

from graphnest import AbstractGraphBuilder
from services.support.history import without_tools
from services.support.nodes.generate import GenerateNode
from services.support.settings import SupportSettings


@dataclass
class SupportV1(AbstractGraphBuilder[SupportSettings]):
    """Chat with the shop's support assistant."""

    version = "1.0.0"

    generate: GenerateNode

    async def build_graph(self) -> StateGraph[MessagesState]:
        return StateGraph(MessagesState).add_node("generate", self.generate.chat).add_edge(START, "generate")

    async def migrate_state(self, from_version: str, state: dict[str, Any]) -> dict[str, Any]:
        """A rollback from version 2 keeps the conversation, and drops its tool calls."""
        return {"messages": without_tools(state["messages"])}
