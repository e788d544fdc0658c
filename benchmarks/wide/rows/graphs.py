"""Graphs that are not chats: a large state, a wide step, and the trace of a long run."""

import operator
from random import Random
from typing import Annotated, Any, TypedDict

import httpx
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.apps.graphs import line
from benchmarks.apps.setup import NAME
from benchmarks.wide.services import serving, text
from benchmarks.wide.stage import LINEAR, Group, Row, Stage
from benchmarks.wide.timing import Probe, Stopwatch, expect, untimed


class Ledger(TypedDict, total=False):
    entries: Annotated[list[dict[str, Any]], operator.add]
    total: int


class Squares(TypedDict, total=False):
    width: int
    squares: Annotated[list[int], operator.add]


async def _add_up(state: Ledger) -> Ledger:
    return {"total": sum(entry["cents"] for entry in state["entries"])}


async def _spread(state: Squares) -> list[Send]:
    return [Send("square", {"width": number}) for number in range(state["width"])]


async def _square(state: Squares) -> Squares:
    return {"squares": [state["width"] ** 2]}


def _run(client: httpx.AsyncClient, thread_id: str, given: object) -> Any:
    body = {"assistant_id": NAME, "input": given, "if_not_exists": "create"}
    return client.post(f"/threads/{thread_id}/runs/wait", json=body)


async def _ledgers(stage: Stage) -> httpx.AsyncClient:
    return (await stage.start(serving(StateGraph(Ledger).add_node("add", _add_up).add_edge(START, "add")))).client


async def _large_state(stage: Stage, size: int) -> Probe:
    client, draws = await stage.once(_ledgers), Random(size)

    def entry(number: int) -> dict[str, Any]:
        return {"id": number, "cents": draws.randrange(10**5), "memo": text(number, 5), "tags": ["paid", "eur"]}

    entries = [entry(number) for number in range(size)]
    await untimed(_run(client, str(size), {"entries": entries}))

    async def probe(watch: Stopwatch) -> None:
        entries.append(entry(len(entries)))
        state = await watch.json(_run(client, str(size), {"entries": entries[-1:]}))
        expect(state, {"entries": entries, "total": sum(each["cents"] for each in entries)})

    return probe


async def _squares(stage: Stage) -> httpx.AsyncClient:
    graph = StateGraph(Squares).add_node("square", _square).add_conditional_edges(START, _spread, ["square"])
    return (await stage.start(serving(graph))).client


async def _fan_out(stage: Stage, width: int) -> Probe:
    client = await stage.once(_squares)

    async def probe(watch: Stopwatch) -> None:
        state = await watch.json(_run(client, f"{width}-{len(watch.laps_ms)}", {"width": width}))
        expect(state["squares"], [number**2 for number in range(width)])

    return probe


async def _long_trace(stage: Stage, steps: int) -> Probe:
    app = await stage.start(serving(line(steps)))
    run_id = (await app.generate("Go.", thread_id="long"))["run_id"]

    async def probe(watch: Stopwatch) -> None:
        trace = await watch.json(app.client.get(f"/threads/long/runs/{run_id}/trace"))
        expect([item["node"] for item in trace["timeline"]], [f"step_{number}" for number in range(steps)])

    return probe


GROUP = Group(
    "graphs",
    [
        Row("large-state", 1000, "dicts", LINEAR, _large_state, repeats=5),
        Row("fan-out", 50, "branches", LINEAR, _fan_out, repeats=3),
        Row("trace", 10, "steps", LINEAR, _long_trace, repeats=5),
    ],
)
