"""Runs that enter a service somewhere other than its graph, such as at a reasoner."""

from abc import abstractmethod
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from graphnest.context import current_run
from graphnest.discovery.capability import Capability
from graphnest.errors import Forbidden
from graphnest.graphs import AbstractGraphBuilder, AnyGraph

SHARED_TOOLS = "shared:tools"


class EntryInput(TypedDict):
    input: Any


class EntryOutput(TypedDict):
    output: Any


class EntryState(EntryInput, EntryOutput):
    pass


class EntryBuilder(AbstractGraphBuilder[Any]):
    """A graph of one node, `name`, from plain `input` to plain `output`."""

    name: str

    @abstractmethod
    def capability(self, input: Any) -> Capability:
        """What this input would run."""

    @abstractmethod
    async def answer(self, input: Any) -> Any: ...

    async def build_graph(self) -> AnyGraph:
        async def node(state: EntryState) -> EntryOutput:
            # Any protocol can start a run on an existing thread.
            run, capability = current_run(), self.capability(state.get("input"))
            if not capability.is_open_to(run.caller, run.parent):
                raise Forbidden(f"`{capability.name}` is only for other services and trusted back ends.")
            return {"output": await self.answer(state.get("input"))}

        graph = StateGraph(EntryState, input_schema=EntryInput, output_schema=EntryOutput)
        return graph.add_node(self.name, node).add_edge(START, self.name)

    async def prepare_output(self, state: Any) -> Any:
        return state.get("output")
