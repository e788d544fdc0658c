"""The calls that one node, or one tool, has in flight."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from langgraph.errors import GraphBubbleUp

from graphnest.context import RunContext


class Siblings:
    """`slots` bound how many of them run at once."""

    def __init__(self, limit: int) -> None:
        self.slots = asyncio.Semaphore(limit)
        self.settled = asyncio.Event()
        self.count = 0


@asynccontextmanager
async def among_siblings(run: RunContext, place: str, limit: int = 1) -> AsyncIterator[Siblings]:
    """Count a call in with the others of its place. One that pauses waits for those to end.

    `gather` would abandon them, and their unrecorded work would be done again on resume.
    """
    key = (Siblings, place)
    siblings = run.locals.get(key) or run.locals.setdefault(key, Siblings(limit))
    siblings.count += 1
    try:
        try:
            yield siblings
        finally:
            siblings.count -= 1
            if not siblings.count:
                run.locals.pop(key).settled.set()
    except GraphBubbleUp:
        await asyncio.sleep(0)  # The others may not have had their first turn yet.
        while others := run.locals.get(key):
            await others.settled.wait()
        raise
