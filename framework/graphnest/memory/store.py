"""One scope as a LangGraph store."""

import asyncio
from collections.abc import Iterable

from langgraph.store.base import BaseStore, Op, Result

from graphnest.memory.items import Items
from graphnest.memory.scopes import MemoryScope, Subject, place_of


class ScopedStore(BaseStore):
    """With no `subject`, each call goes to the scope of the run that makes it. No namespace leads out of the scope."""

    supports_ttl = True

    def __init__(
        self, items: Items, scope: MemoryScope, subject: Subject | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._items, self._scope, self._subject, self._loop = items, scope, subject, loop

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        if asyncio.get_running_loop() is not self._loop:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.abatch(ops), self._loop))
        return await self._items.batch(place_of(self._scope, self._subject), list(ops))

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        if asyncio._get_running_loop() is self._loop:
            raise RuntimeError("A blocking store call would stall the event loop. Await `aget`, `aput` or `asearch`.")
        return asyncio.run_coroutine_threadsafe(self.abatch(ops), self._loop).result()
