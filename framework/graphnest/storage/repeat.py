"""A chore that a process does for as long as it serves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from graphnest.errors import Unavailable
from graphnest.storage.cancelling import cancel_all

logger = logging.getLogger(__name__)


class Repeat:
    """Does `chore` after each pause of `seconds`. A failed round is made up for by the next."""

    def __init__(self, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
        self._chore, self._seconds = chore, seconds
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._forever())

    async def stop(self) -> None:
        """Cancel the round that is under way. No other follows, even if a library in it swallows the cancellation."""
        task, self._task = self._task, None
        if task:
            await cancel_all([task])

    async def _forever(self) -> None:
        while self._task:
            await asyncio.sleep(self._seconds)
            try:
                await self._chore()
            except Unavailable:
                continue  # `/ready` reports the database.
            except Exception:
                logger.exception("A round of `%s` failed.", self._chore.__qualname__)
