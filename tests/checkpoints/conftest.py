"""A small source of logs, which commits heads to a real table with conditional writes."""

import asyncio
import uuid
from contextlib import asynccontextmanager
from contextvars import ContextVar

import msgspec
import pytest

from graphnest.checkpoints import PAGES, Checkpointer, Head, Logs, Thresholds
from graphnest.context import Owner
from graphnest.storage import Collection, Storage


class Thread(msgspec.Struct):
    head: Head


THREADS = Collection("test_threads", Thread)


class Run:
    def __init__(self, log):
        self.log = log
        self.tool_calls = []

    async def checkpointed(self, config, checkpoint, tool_calls):
        self.tool_calls.append(tool_calls)

    def written(self):
        pass


class Source:
    owner = Owner("tenant", "user")

    def __init__(self, storage):
        self.loop = asyncio.get_running_loop()
        self.logs = Logs(storage)
        self.saver = Checkpointer(self)
        self.pages = storage.table(PAGES).of(self.owner)
        self._threads = storage.table(THREADS).of(self.owner)
        self._run = ContextVar("run", default=None)
        self._lock = asyncio.Lock()

    def shrink(self):
        """Makes every few checkpoints cut a generation, and every commit or two spill a chunked page."""
        self.logs.thresholds = Thresholds(
            tail_bytes=1500, page_bytes=4000, chunk_bytes=2000, generation_factor=1, generation_bytes=1500
        )

    def cool(self, thread_id):
        self.logs.forget(self.owner, thread_id)

    async def head(self, thread_id):
        stored = await self._threads.get("", thread_id)
        return stored.value.head if stored else Head()

    async def stored_bytes(self, thread_id):
        pages = await self.pages.range(thread_id, limit=1000)
        return sum(
            len(msgspec.msgpack.encode(part)) for part in [await self.head(thread_id), *(p.value for p in pages)]
        )

    def active(self, thread_id):
        run = self._run.get()
        return run if run and run.log.thread_id == thread_id else None

    @asynccontextmanager
    async def run(self, thread_id, run_id=None):
        """One commit for all that the block stages, as for a turn."""
        async with self.writing(thread_id) as log:
            log.run_id = run_id or uuid.uuid4().hex
            token = self._run.set(Run(log))
            try:
                yield self._run.get()
            finally:
                self._run.reset(token)

    @asynccontextmanager
    async def reading(self, thread_id):
        log = self.logs.take(self.owner, thread_id, await self.head(thread_id))
        yield log
        self.logs.keep(log)

    @asynccontextmanager
    async def writing(self, thread_id):
        async with self._lock:
            stored = await self._threads.get("", thread_id)
            log = self.logs.take(self.owner, thread_id, stored.value.head if stored else Head())
            yield log
            head = await log.seal(1)
            await self._threads.put("", thread_id, Thread(head), revision=stored and stored.revision, durable=False)
            log.committed(head)
            await log.cleanup()
            self.logs.keep(log)

    async def delete(self, thread_id):
        await self._threads.delete("", thread_id)
        await self.logs.delete(self.owner, thread_id)

    async def thread_ids(self):
        for thread_id in await self._threads.ids("", limit=1000):
            yield thread_id


@pytest.fixture
async def source(database_url):
    async with Storage.open(database_url, "test") as storage:
        yield Source(storage)


@pytest.fixture
def saver(source):
    return source.saver
