"""The background tasks of one server."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from typing import Any, TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")


class Keeper:
    """Its tasks have an empty context, so none keeps alive, or acts for, the run that happened to need it."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def hold(self, manager: AbstractAsyncContextManager[T], release: asyncio.Event) -> T:
        """Enter `manager` in a task of its own, which leaves it once `release` is set. The SDK needs that."""
        entered: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.spawn(_hold(manager, entered, release))
        return await entered

    async def finished(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)


async def _hold(manager: AbstractAsyncContextManager[T], entered: asyncio.Future[T], release: asyncio.Event) -> None:
    try:
        async with manager as value:
            if not entered.cancelled():
                entered.set_result(value)
                await release.wait()
    except Exception as error:
        if entered.done():
            logger.warning("An MCP session ended with `%s`.", type(error).__name__)
        else:
            entered.set_exception(error)
