"""The one way in which a thread's document changes."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from weakref import WeakValueDictionary

from cachetools import LRUCache

from graphnest.context import Owner
from graphnest.errors import GraphnestError, NotFound, Unavailable
from graphnest.runs.state.thread import BY_CREATION, THREADS, Key, Thread
from graphnest.storage import Revision, Stale, Storage

Change = Callable[[Thread | None], Awaitable[Thread | None]]
_ATTEMPTS = 50
_REMEMBERED_THREADS = 1024


def existing(thread: Thread | None, key: Key) -> Thread:
    if thread is None or thread.deleted:
        raise NotFound(f"There is no thread `{key.thread_id[:80]}`.")
    return thread


class ThreadStore:
    """Recent documents are remembered, so that a change is usually one write. The write proves the memory right."""

    def __init__(self, storage: Storage) -> None:
        self.table = storage.table(THREADS)
        self.observers: list[Callable[[Key, Thread | None], None]] = []
        """Told, in order, of each document that a change read or wrote."""
        self._known: LRUCache[Key, tuple[Thread, Revision]] = LRUCache(_REMEMBERED_THREADS)
        self._locks: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()
        self._signals: WeakValueDictionary[Key, asyncio.Event] = WeakValueDictionary()

    async def get(self, key: Key, *, durable: bool = False) -> Thread | None:
        stored = await self.table.of(key.owner).get(key.thread_id, durable=durable)
        return None if stored is None or stored.value.deleted else stored.value

    async def require(self, key: Key) -> Thread:
        return existing(await self.get(key), key)

    async def pages(self, owner: Owner, term: str = "", *, size: int = 200) -> AsyncIterator[list[Key]]:
        """The keys of an owner's threads, oldest first."""
        cursor = None
        while page := await self.table.of(owner).scan(BY_CREATION, term, after=cursor, limit=size):
            yield [Key(owner, stored.partition) for stored in page]
            cursor = page[-1].cursor

    def signal(self, key: Key) -> asyncio.Event:
        """An event that the next change of the thread by this process sets."""
        if (signal := self._signals.get(key)) is None:
            signal = self._signals[key] = asyncio.Event()
        return signal

    async def change(
        self, key: Key, fn: Change, *, maybe_new: bool = False, durable: Callable[[Thread], bool] = lambda _: True
    ) -> Thread | None:
        """Write `await fn(thread)`, unless that is None, and return the thread as it then stands.

        `fn` may run several times. What it refuses or leaves alone, it has always seen freshly read.
        """
        if (lock := self._locks.get(key)) is None:
            lock = self._locks[key] = asyncio.Lock()
        async with lock:
            known = self._known.pop(key, None)
            if (known or maybe_new) and (written := await self._guess(key, fn, known, durable)):
                return written
            for attempt in range(_ATTEMPTS):
                known = await self._read(key)
                if (changed := await fn(known[0] if known else None)) is None:
                    if known:
                        self._known[key] = known
                    return known[0] if known else None
                if await self._write(key, changed, known, durable):
                    return changed
                await asyncio.sleep(random.uniform(0, min(0.001 * 2**attempt, 0.05)))
        raise Unavailable("The thread is changing too fast. Try again.", retry_after=1)

    async def remove(self, key: Key) -> None:
        """Delete a document that is marked as deleted."""
        self._known.pop(key, None)
        handle = self.table.of(key.owner)
        if (stored := await handle.get(key.thread_id)) and stored.value.deleted:
            try:
                await handle.delete(key.thread_id, revision=stored.revision)
            except Stale:
                return

    async def _guess(
        self, key: Key, fn: Change, known: tuple[Thread, Revision] | None, durable: Callable[[Thread], bool]
    ) -> Thread | None:
        try:
            changed = await fn(known[0] if known else None)
        except GraphnestError:
            return None
        return changed if changed and await self._write(key, changed, known, durable) else None

    async def _read(self, key: Key) -> tuple[Thread, Revision] | None:
        stored = await self.table.of(key.owner).get(key.thread_id)
        self._tell(key, stored.value if stored else None)
        return (stored.value, stored.revision) if stored else None

    async def _write(
        self, key: Key, thread: Thread, known: tuple[Thread, Revision] | None, durable: Callable[[Thread], bool]
    ) -> bool:
        handle, expected = self.table.of(key.owner), known[1] if known else None
        try:
            revision = await handle.put(key.thread_id, "", thread, revision=expected, durable=durable(thread))
        except Stale:
            return False
        self._known[key] = thread, revision
        self._tell(key, thread)
        if (signal := self._signals.pop(key, None)) is not None:
            signal.set()
        return True

    def _tell(self, key: Key, thread: Thread | None) -> None:
        for observer in self.observers:
            observer(key, thread)
