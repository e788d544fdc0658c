"""Whether an earlier attempt stopped at a breakpoint. LangGraph would take a new attempt as leave to pass it."""

from collections.abc import Iterator
from typing import Any

from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from graphnest.runs.state.run import Run


def is_of(run: Run, state: StateSnapshot) -> bool:
    """Whether `run` wrote the state's checkpoint."""
    return (state.metadata or {}).get("run_id") == run.id


async def reached_breakpoint(root: Pregel[Any, Any, Any, Any], state: StateSnapshot, run: Run) -> bool:
    """`state` is the thread's latest, with those of its subgraphs."""
    before, after = (
        run.interrupt_before or root.interrupt_before_nodes,
        run.interrupt_after or root.interrupt_after_nodes,
    )
    if is_of(run, state) and await _stopped(root, state, before, after):
        return True
    subgraphs = dict(root.get_subgraphs(recurse=True))
    for path, nested in _nested(state):
        graph = subgraphs.get(path)
        if not (isinstance(graph, Pregel) and is_of(run, nested)):
            continue
        if await _stopped(root, nested, graph.interrupt_before_nodes, graph.interrupt_after_nodes):
            return True
    return False


async def _stopped(root: Pregel[Any, Any, Any, Any], state: StateSnapshot, before: Any, after: Any) -> bool:
    if _names_any(before, state.next):
        return True
    if not (after and state.parent_config):
        return False
    return _names_any(after, (await root.aget_state(state.parent_config)).next)


def _nested(state: StateSnapshot, prefix: str = "") -> Iterator[tuple[str, StateSnapshot]]:
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot) and task.name in state.next:
            yield prefix + task.name, task.state
            yield from _nested(task.state, f"{prefix}{task.name}|")


def _names_any(breakpoints: Any, nodes: tuple[str, ...]) -> bool:
    return any(node != "__start__" and (breakpoints == "*" or node in (breakpoints or ())) for node in nodes)
