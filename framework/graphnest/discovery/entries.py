"""Runs that enter a service somewhere other than its graph, such as at a reasoner."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, TypedDict

import msgspec
from langgraph.graph import START, StateGraph

from graphnest.context import Caller, current_run
from graphnest.context.caller import SETTINGS_WRITE
from graphnest.discovery.capability import Capability
from graphnest.errors import Forbidden
from graphnest.graphs import AbstractGraphBuilder, AnyGraph
from graphnest.runs import Hooks, Key, Run, RunHook, RunRequest, Runs, Ticket
from graphnest.runs.entry.rights import check_request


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
            # Any protocol can start a run on an existing thread, or name a version.
            run, capability = current_run(), self.capability(state.get("input"))
            if not capability.is_open_to(run.caller, run.parent):
                raise Forbidden(f"`{capability.name}` is only for other services and trusted back ends.")
            return {"output": await self.answer(state.get("input"))}

        graph = StateGraph(EntryState, input_schema=EntryInput, output_schema=EntryOutput)
        return graph.add_node(self.name, node).add_edge(START, self.name)

    async def prepare_output(self, state: Any) -> Any:
        return state.get("output")


class Entries(RunHook):
    """An entry point is stored as a version, which end users may not choose. Here the service chooses it for them.

    The scope for that choice is lent for the check alone: the run is stored with the caller as they are.
    """

    def __init__(self, runs: Runs, hooks: Hooks) -> None:
        self._runs = runs
        self._lenders: dict[int, Caller] = {}
        hooks.add(self)

    async def submit(self, caller: Caller, request: RunRequest, *, attached: bool = True) -> Ticket:
        """`Runs.submit`, for a request whose `version` did not come from the caller."""
        if request.version is None or caller.may(SETTINGS_WRITE):
            return await self._runs.submit(caller, request, attached=attached)
        check_request(caller, replace(request, version=None))
        lent = replace(caller, scopes=(*caller.scopes, SETTINGS_WRITE))
        self._lenders[id(lent)] = caller
        try:
            return await self._runs.submit(lent, request, attached=attached)
        finally:
            del self._lenders[id(lent)]

    async def submitting(self, key: Key, run: Run) -> Run:
        caller = self._lenders.get(id(run.caller))
        return msgspec.structs.replace(run, caller=caller) if caller else run
