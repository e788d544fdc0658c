"""Many clients at once, each sending its next message as soon as it has an answer."""

import asyncio
from collections.abc import Callable

from benchmarks.apps.setup import GraphName
from benchmarks.contestants.service import Service
from benchmarks.load.connection import Failure
from benchmarks.load.thread import Answer, Route, Thread
from benchmarks.upstream.script import Wish

TURNS_PER_THREAD = 4
"""So one run in four starts a thread, and the others continue a short one."""
PATIENCE_SECONDS = 300


async def crowd(
    service: Service, graph: GraphName, route: Route, clients: int, wish: Wish, go_on: Callable[[Answer], bool]
) -> None:
    """Each client goes on until `go_on` refuses one of its answers. The first failure stops them all."""

    async def converse() -> None:
        async with service.client(route) as client:
            thread = Thread(graph)
            while go_on(await asyncio.wait_for(thread.turn(client, wish), PATIENCE_SECONDS)):
                if thread.turns == TURNS_PER_THREAD:
                    thread = Thread(graph)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(clients):
                group.create_task(converse())
    except* (Failure, OSError) as errors:
        raise Failure(str(errors.exceptions[0]) or f"No answer came in {PATIENCE_SECONDS} s.") from None
