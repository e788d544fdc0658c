"""Reads of a thread that grew turn by turn, on the replica that wrote it (warm) and on one with no cache (cold)."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import httpx

from benchmarks.wide.services import receipts, text
from benchmarks.wide.stage import LINEAR, LOOK_UP, Group, Row, Stage
from benchmarks.wide.timing import Probe, Stopwatch, expect, untimed

_PAGE, _USUAL_TURNS = 10, 20


@dataclass
class Conversation:
    path: str
    texts: list[str] = field(default_factory=list)
    run_ids: list[str] = field(default_factory=list)

    async def state(self, client: httpx.AsyncClient, watch: Stopwatch) -> None:
        state = await watch.json(client.get(f"{self.path}/state"))
        expect([message["content"] for message in state["values"]["messages"]], self.texts)

    async def history(self, client: httpx.AsyncClient, watch: Stopwatch) -> None:
        """Each state on the page holds the whole thread, so the job is linear."""
        states = await watch.json(client.post(f"{self.path}/history", json={"limit": 4}))
        expect((len(states), [message["content"] for message in states[0]["values"]["messages"]]), (4, self.texts))

    async def runs(self, client: httpx.AsyncClient, watch: Stopwatch) -> None:
        runs = await watch.json(client.get(f"{self.path}/runs?limit={_PAGE}"))
        expect([run["run_id"] for run in runs], self.run_ids[::-1][:_PAGE])

    async def trace(self, client: httpx.AsyncClient, watch: Stopwatch) -> None:
        trace = await watch.json(client.get(f"{self.path}/runs/{self.run_ids[-1]}/trace"))
        expect([item["node"] for item in trace["timeline"]], ["generate"])


Read = Callable[[Conversation, httpx.AsyncClient, Stopwatch], Awaitable[None]]


async def _replicas(stage: Stage) -> dict[str, httpx.AsyncClient]:
    database = stage.new_database()
    warm = await stage.start(receipts(), database)
    cold = await stage.start(receipts(), database, {"GRAPHNEST_CACHE_MB": 0})
    return {"warm": warm.client, "cold": cold.client}


async def _conversation(stage: Stage, turns: int) -> Conversation:
    client, conversation = (await stage.once(_replicas))["warm"], Conversation(f"/threads/{turns}")
    for message in map(text, range(turns)):
        reply = await untimed(client.post("/generate", json={"thread_id": str(turns), "message": message}))
        conversation.texts += [message, reply["text"]]
        conversation.run_ids.append(reply["run_id"])
    return conversation


async def _read(read: Read, cache: str, stage: Stage, turns: int) -> Probe:
    return partial(read, await stage.once(_conversation, turns), (await stage.once(_replicas))[cache])


GROUP = Group(
    "reads",
    [
        *(
            Row(f"{read.__name__}-{cache}", _USUAL_TURNS, "turns", LINEAR, partial(_read, read, cache))
            for read in (Conversation.state, Conversation.history)
            for cache in ("warm", "cold")
        ),
        Row("runs", _USUAL_TURNS, "turns", LOOK_UP, partial(_read, Conversation.runs, "warm"), repeats=15),
        Row("trace", _USUAL_TURNS, "turns", LOOK_UP, partial(_read, Conversation.trace, "warm"), repeats=15),
    ],
)
