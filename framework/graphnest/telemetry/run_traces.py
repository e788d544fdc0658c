"""What one run did, read back from its record, its timeline and its checkpoints."""

import asyncio
from datetime import datetime
from typing import Any

import msgspec
from langgraph.constants import START
from langgraph.types import StateSnapshot

from graphnest.context import Caller, Usage
from graphnest.context.caller import STATE_WRITE
from graphnest.graphs import Graph, Versions, config_of
from graphnest.runs import Key, Run, Runs, Threads
from graphnest.runs.reading.outcomes import graph_of
from graphnest.runs.saving.access import LogAccess

MAX_STEPS = 1000
Item = dict[str, Any]


class RunTraces:
    def __init__(self, runs: Runs, threads: Threads, access: LogAccess, versions: Versions) -> None:
        self._runs, self._threads, self._access, self._versions = runs, threads, access, versions

    async def trace(self, caller: Caller, key: Key, run_id: str) -> dict[str, Any]:
        """Times are seconds since the epoch. A run that is still going shows what it has committed."""
        caller.require(STATE_WRITE, "Reading a run's trace")
        run = await self._runs.get(key, run_id)
        steps, items = await self._steps(key, run), await self._runs.timeline(key, run_id)
        return {
            **_summary(run),
            "thread_id": key.thread_id,
            "timeline": sorted([*steps[-MAX_STEPS:], *items], key=lambda item: item["at"]),
            "steps_truncated": len(steps) > MAX_STEPS,
        }

    async def _steps(self, key: Key, run: Run) -> list[Item]:
        if not run.last_checkpoint_id and run.status != "running":
            return []
        thread = await self._threads.get(key)
        graph = await graph_of(self._versions, thread, run.version)
        with self._access.reading(key, thread):
            last = await graph.state(config_of(key.thread_id, run.last_checkpoint_id))
            steps = await _finished_steps(graph, last, run)
        if run.status != "success" and (_is_of(last, run) or run.answers):
            steps += _step(last, run, run.ended_at or None, run.status)
        return steps


async def _finished_steps(graph: Graph, state: StateSnapshot, run: Run) -> list[Item]:
    """A step lies between two checkpoints. Walking back from the run's last reads none of other runs' history."""
    steps: list[Item] = []
    while _is_of(state, run) and state.parent_config and len(steps) <= MAX_STEPS:
        before = await graph.state(state.parent_config)
        if (state.metadata or {}).get("source") == "loop":
            steps += _step(before, run, _time(state), "success")
        state = before
        await asyncio.sleep(0)
    return steps[::-1]


def _step(before: StateSnapshot, run: Run, ended_at: float | None, status: str) -> list[Item]:
    if not (nodes := [task.name for task in before.tasks if task.name != START]):
        return []
    at = max(_time(before), run.started_at)
    facts = {"step": (before.metadata or {}).get("step", 0) + 1, "nodes": nodes, "status": status}
    names = ", ".join(dict.fromkeys(nodes))
    return [{"kind": "step", "at": round(at, 3), "node": names, "duration_ms": _milliseconds(at, ended_at), **facts}]


def _is_of(state: StateSnapshot, run: Run) -> bool:
    return (state.metadata or {}).get("run_id") == run.id


def _time(state: StateSnapshot) -> float:
    return datetime.fromisoformat(state.created_at).timestamp() if state.created_at else 0.0


def _milliseconds(start: float, end: float | None) -> float | None:
    return round(max(0.0, end - start) * 1000, 1) if start and end else None


def _summary(run: Run) -> dict[str, Any]:
    failure = run.failure
    return {
        "run_id": run.id,
        "execution_id": run.execution_id or run.id,
        "version": run.version,
        "status": run.shown_status,
        "attempts": run.attempts,
        "created_at": run.created_at,
        "started_at": run.started_at or None,
        "ended_at": run.ended_at or None,
        "duration_ms": _milliseconds(run.started_at, run.ended_at),
        "usage": (run.usage or Usage()).report(),
        "error": failure and {"code": failure.code, "detail": failure.message, "type": failure.kind or None},
        "parent": run.spec.parent and msgspec.structs.asdict(run.spec.parent),
    }
