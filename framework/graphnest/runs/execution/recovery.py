"""What is done for a thread that has fallen due. Recovery only puts a run back in its queue."""

import logging
import time

from msgspec.structs import replace

from graphnest.runs.execution.ending import released
from graphnest.runs.execution.parts import Parts
from graphnest.runs.execution.worker import Worker
from graphnest.runs.state.replicas import Replicas
from graphnest.runs.state.thread import Key, Thread
from graphnest.storage import Scheduler, Stored

logger = logging.getLogger(__name__)
POLL_SECONDS = 0.2


class Recovery:
    def __init__(self, parts: Parts, worker: Worker, replicas: Replicas, scheduler: Scheduler) -> None:
        self._parts, self._worker, self._replicas = parts, worker, replicas
        scheduler.watch(parts.threads.table, self._handle, every=POLL_SECONDS, concurrency=32)

    async def _handle(self, stored: Stored[Thread]) -> None:
        key, thread = Key(stored.owner, stored.partition), stored.value
        if not self._worker.joined:
            return
        if thread.deleted or thread.expires_at is not None:
            await self._parts.eraser.erase_if(key, _is_over)
        elif thread.holder:
            await self._check_holder(key, thread.holder)
        else:
            if thread.effects and thread.check_at <= time.time():
                await self._settle(key)
            if self._worker.could_start(thread):
                await self._worker.advance(key)

    async def _check_holder(self, key: Key, holder: str) -> None:
        mine = holder == self._replicas.id
        if not mine and await self._replicas.is_alive(holder):
            return

        async def check(thread: Thread | None) -> Thread | None:
            if thread is None or thread.holder != holder:
                return None
            if mine and key in self._worker.attempts:
                return self._postponed(thread)
            logger.warning("Run %s lost its replica, and is queued again.", thread.queue[0].id)
            return released(thread, crashed=True)

        await self._worker.change(key, check)

    async def _settle(self, key: Key) -> None:
        mine: Thread | None = None

        async def take(thread: Thread | None) -> Thread | None:
            nonlocal mine
            due = thread and thread.effects and not thread.holder and thread.check_at <= time.time()
            mine = self._postponed(thread) if thread and due else None
            return mine

        await self._parts.threads.change(key, take)
        if mine:
            await self._parts.hooks.settle(key, mine)

    def _postponed(self, thread: Thread) -> Thread:
        return replace(thread, check_at=time.time() + self._parts.settings.lease_seconds)


def _is_over(thread: Thread) -> bool:
    due = thread.check_at if thread.deleted else thread.expires_at
    return due is not None and due <= time.time()
