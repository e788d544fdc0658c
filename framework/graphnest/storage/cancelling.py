"""Ends background tasks in bounded time."""

import asyncio
import logging
from collections.abc import Collection
from typing import Any

PATIENCE_SECONDS = 2.0
logger = logging.getLogger(__name__)


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """A library may swallow one cancellation, so a second follows. A task that outlasts both is left behind."""
    for _ in range(2):
        if going := [task for task in tasks if task.cancel()]:
            await asyncio.wait(going, timeout=PATIENCE_SECONDS)
    if left := sum(not task.done() for task in tasks):
        logger.warning("Stopping without %d background tasks that ignored their cancellation.", left)
