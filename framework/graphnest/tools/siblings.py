"""The calls that one node, or one tool, has in flight."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from langgraph.errors import GraphBubbleUp

from graphnest.context import RunContext


class _Siblings:
    def __init__(self, limit: int) -> None:
        self.slots = asyncio.Semaphore(limit)
        self.settled = asyncio.Event()
        self.count = 0


@asynccontextmanager
async def among_siblings(run: RunContext, place: str, limit: int) -> AsyncIterator[asyncio.Semaphore]:
    """Count a call in, and give the slots that bound how many run at once.

    A call that pauses waits for the others to end. `gather` would abandon them, and their unrecorded work would be
    done again on resume.
    """
    key = (_Siblings, place)
    siblings = run.locals.get(key) or run.locals.setdefault(key, _Siblings(limit))
    siblings.count += 1
    try:
        try:
            yield siblings.slots
        finally:
            siblings.count -= 1
            if not siblings.count:
                del run.locals[key]
                siblings.settled.set()
    except GraphBubbleUp:
        await siblings.settled.wait()
        raise
