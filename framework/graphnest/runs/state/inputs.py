"""A run's input, from the request to its last attempt."""

import time
from typing import Any

import msgspec
from msgspec.structs import replace

from graphnest.checkpoints import Serializer
from graphnest.errors import Gone
from graphnest.runs.state.run import Run
from graphnest.runs.state.store import ThreadStore
from graphnest.runs.state.thread import Key
from graphnest.storage import ANY, Collection, Scheduler, Storage, Stored

INLINE_BYTES = 24 << 10
_PART_BYTES = 8 << 20
_ORPHAN_CHECK_SECONDS = 3600


class InputPart(msgspec.Struct, frozen=True):
    data: bytes
    check_at: float


INPUTS = Collection("inputs", InputPart, due=lambda part: part.check_at)


class Inputs:
    """A small input rides in the thread's document. A big one is stored first, and deleted when its run has ended."""

    def __init__(self, storage: Storage, serializer: Serializer, threads: ThreadStore, scheduler: Scheduler) -> None:
        self._table = storage.table(INPUTS)
        self._serializer = serializer
        self._threads = threads
        scheduler.watch(self._table, self._sweep, every=60, concurrency=2)

    async def put(self, key: Key, run: Run, value: Any) -> Run:
        data = self._serializer.dumps(value, "input")
        if len(data) <= INLINE_BYTES:
            return replace(run, input=data)
        offsets, check_at = range(0, len(data), _PART_BYTES), time.time() + _ORPHAN_CHECK_SECONDS
        for number, offset in enumerate(offsets):
            part = InputPart(data[offset : offset + _PART_BYTES], check_at)
            await self._table.of(key.owner).put(key.thread_id, f"{run.id}/{number:03d}", part, revision=ANY)
        return replace(run, input_parts=len(offsets))

    async def get(self, key: Key, run: Run) -> Any:
        if not run.input_parts:
            return self._serializer.loads(run.input, "input")
        handle = self._table.of(key.owner)
        parts = await handle.range(key.thread_id, start=f"{run.id}/", stop=f"{run.id}0", limit=run.input_parts)
        if len(parts) < run.input_parts:
            raise Gone("The run's input was erased.")
        return self._serializer.loads(b"".join(part.value.data for part in parts), "input")

    async def drop(self, key: Key, run: Run) -> None:
        if run.input_parts:
            await self._table.of(key.owner).delete_range(key.thread_id, f"{run.id}/", f"{run.id}0")

    async def _sweep(self, stored: Stored[InputPart]) -> None:
        handle = self._table.of(stored.owner)
        thread = await self._threads.get(Key(stored.owner, stored.partition))
        if thread and thread.queued(stored.id.partition("/")[0]):
            later = replace(stored.value, check_at=time.time() + 24 * _ORPHAN_CHECK_SECONDS)
            await handle.put(stored.partition, stored.id, later, revision=stored.revision)
        else:
            await handle.delete(stored.partition, stored.id)
