"""Version 1: the answer is the documents' own words."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from graphnest import AbstractGraphBuilder, Invalid, current_run
from services.knowledge.search import MAX_QUESTION, Search

NOTHING_FOUND = "The documents do not answer that."


@dataclass
class KnowledgeV1(AbstractGraphBuilder):
    """Ask a question, and get the passages of the documents that answer it, with their sources."""

    version = "1.0.0"

    search: Search

    async def build_graph(self) -> StateGraph[MessagesState]:
        return StateGraph(MessagesState).add_node("answer", self.answer).add_edge(START, "answer")

    async def answer(self, state: MessagesState) -> dict[str, Any]:
        question = state["messages"][-1].text if state["messages"] else ""
        if not 0 < len(question) <= MAX_QUESTION:
            raise Invalid(f"A question has 1 to {MAX_QUESTION} characters.")
        passages = await self.search.search(question)
        for passage in passages:
            current_run().attach("citation", passage)
        quotes = [f"[{number}] {passage.citation}\n\n{passage.text}" for number, passage in enumerate(passages, 1)]
        return {"messages": [AIMessage("\n\n".join(quotes) or NOTHING_FOUND)]}
