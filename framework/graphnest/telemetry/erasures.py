"""Tells every replica which users were erased, so that sums which it still held do not bring them back."""

import time
from collections.abc import Mapping

import msgspec

from graphnest.context import Owner, digest
from graphnest.storage import ANY, Collection, Scheduler, Storage, Stored, sortable
from graphnest.telemetry.sheets import BY_DAY, EVERYONE, SHEETS

_PARTITION, _PAGE = "erasures", 1000
_KEEP_SECONDS = 24 * 3600


class Erasure(msgspec.Struct, frozen=True):
    """`owner` is a digest."""

    owner: str
    at: float


ERASURES = Collection("erasures", Erasure, due=lambda erasure: erasure.at + _KEEP_SECONDS, threaded=False)


class Erasures:
    """An erasure marks and then deletes; a replica stores and then looks for marks. One of them sees the other."""

    def __init__(self, storage: Storage, scheduler: Scheduler) -> None:
        self._sheets, table = storage.table(SHEETS), storage.table(ERASURES)
        self._marks = table.of(EVERYONE)
        scheduler.watch(table, self._expire, every=3600)

    async def add(self, owner: Owner) -> None:
        """Erase the usage of a user whose runs have stopped, on every replica."""
        erasure = Erasure(digest(owner), time.time())
        await self._marks.put(_PARTITION, f"{sortable(erasure.at)}-{erasure.owner}", erasure, revision=ANY)
        await self._delete_sheets(owner)

    async def repeat(self, stored: Mapping[Owner, float]) -> None:
        """Erase again those who were erased after the earliest run whose sums were just `stored`."""
        start, erased_at = sortable(min(stored.values())), dict[str, float]()
        while page := await self._marks.range(_PARTITION, start=start, limit=_PAGE):
            erased_at |= {each.value.owner: each.value.at for each in page}
            start = page[-1].id + "+"
        for owner, ended_at in stored.items() if erased_at else ():
            if ended_at <= erased_at.get(digest(owner), 0):
                await self._delete_sheets(owner)

    async def _delete_sheets(self, owner: Owner) -> None:
        sheets = self._sheets.of(owner)
        while page := await sheets.scan(BY_DAY, limit=_PAGE):
            for stored in page:
                await sheets.delete(stored.partition)

    async def _expire(self, stored: Stored[Erasure]) -> None:
        await self._marks.delete(stored.partition, stored.id)
