"""Reading and editing a thread's log outside a run."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from graphnest.checkpoints import Logs, ThreadLog
from graphnest.errors import Conflict, Unavailable
from graphnest.runs.saving.pen import Pen
from graphnest.runs.state.store import ThreadStore, existing
from graphnest.runs.state.thread import Key, Thread


@dataclass(slots=True)
class Edit:
    """`changes` are the fields of the thread that the edit's commit sets."""

    thread: Thread
    log: ThreadLog
    changes: dict[str, Any] = field(default_factory=dict)


class LogAccess:
    """Inside either block, the service's checkpointer works on that log, so a graph's own methods can be used."""

    def __init__(self, threads: ThreadStore, logs: Logs) -> None:
        self._threads = threads
        self._logs = logs
        self._editors: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    @contextmanager
    def borrowed(self, key: Key, thread: Thread) -> Iterator[ThreadLog]:
        """The log as `thread` committed it, without binding the checkpointer."""
        log = self._logs.take(key.owner, key.thread_id, thread.head)
        yield log
        self._logs.keep(log)

    @contextmanager
    def reading(self, key: Key, thread: Thread) -> Iterator[ThreadLog]:
        with self.borrowed(key, thread) as log, Pen(log).held():
            yield log

    @asynccontextmanager
    async def editing(self, key: Key) -> AsyncIterator[Edit]:
        """One commit for all that the block stages. It is refused if a run holds the thread, or came between."""
        async with self._editors.setdefault(key, asyncio.Lock()):
            thread = _unheld(await self._threads.require(key))
            with self.reading(key, thread) as log:
                edit = Edit(thread, log)
                yield edit
                await self._commit(key, edit)

    async def _commit(self, key: Key, edit: Edit) -> None:
        seen, log = edit.thread, edit.log
        head = await log.seal(seen.epoch + 1)

        async def commit(current: Thread | None) -> Thread:
            thread = _unheld(existing(current, key))
            if thread.epoch != seen.epoch or thread.head != seen.head:
                raise Conflict("The thread changed during the edit. Try again.", code="thread_busy")
            return replace(thread, head=head, epoch=thread.epoch + 1, **{"updated_at": time.time(), **edit.changes})

        try:
            await self._threads.change(key, commit)
        except Unavailable:
            raise
        except Exception:
            await log.abandon()
            raise
        log.committed(head)
        await log.cleanup()


def _unheld(thread: Thread) -> Thread:
    if thread.holder or any(run.attempts for run in thread.queue):
        raise Conflict("The thread is busy with a run.", code="thread_busy")
    return thread
