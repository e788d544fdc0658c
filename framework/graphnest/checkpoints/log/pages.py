"""One thread's immutable pages in storage."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Final

from msgspec import Struct

from graphnest.checkpoints.log.blocks import Blocks
from graphnest.checkpoints.log.frames import Frame
from graphnest.checkpoints.log.head import Head, PageRef, page_prefix
from graphnest.errors import Unavailable
from graphnest.storage import ANY, Collection, Handle

_BATCH: Final = 256


class Chunk(Struct, array_like=True):
    """A page, or a slice of a big one."""

    previous: PageRef | None
    data: bytes


PAGES: Final = Collection("pages", Chunk)


class Pages:
    def __init__(self, handle: Handle[Chunk], thread_id: str, blocks: Blocks) -> None:
        self._handle, self._thread_id, self.blocks = handle, thread_id, blocks

    async def write(self, page: PageRef, previous: PageRef | None, slices: list[bytes]) -> None:
        for chunk_id, data in zip(page.ids(), slices, strict=True):
            await self._handle.put(self._thread_id, chunk_id, Chunk(previous, data), revision=ANY)

    async def read(self, page: PageRef, fetched: dict[str, Chunk] | None = None) -> tuple[list[Frame], PageRef | None]:
        """A page's frames, and the page before it. Chunks that were `fetched` are taken out of there."""
        chunks = [fetched.pop(each) if fetched and each in fetched else await self._chunk(each) for each in page.ids()]
        return await self.blocks.expand(b"".join(chunk.data for chunk in chunks)), chunks[0].previous

    async def fetch(self, first: int, last: int) -> dict[str, Chunk]:
        """Many pages in one round trip. It may bring orphans too, and may stop early."""
        start, stop = page_prefix(first), page_prefix(last + 1)
        found = await self._handle.range(self._thread_id, start=start, stop=stop, reverse=True, limit=_BATCH)
        return {stored.id: stored.value for stored in found}

    async def read_tail(self, head: Head) -> list[Frame]:
        return [frame for block in head.tail for frame in await self.blocks.expand(block)]

    async def delete(self, pages: Iterable[PageRef]) -> None:
        await self._delete([chunk_id for page in pages for chunk_id in page.ids()])

    async def delete_before(self, number: int | None) -> None:
        await self._handle.delete_range(self._thread_id, None, None if number is None else page_prefix(number))

    async def sweep(self, head: Head, epoch: int) -> None:
        """Deletes the pages of epochs before `epoch` that `head` does not reach."""
        by_number: defaultdict[int, list[str]] = defaultdict(list)
        async for chunk_id in self._ids():
            by_number[int(chunk_id.partition(".")[0])].append(chunk_id)
        live: list[str] = []
        for number in sorted(by_number, reverse=True):
            ids = by_number[number]
            live = await self._live(head, number, ids, live)
            await self._delete([each for each in ids if each not in live and int(each.split(".")[1]) < epoch])

    async def _live(self, head: Head, number: int, ids: list[str], live_after: list[str]) -> list[str]:
        """Which of one number's chunks are in the chain. The next page is read only if there are rivals."""
        if head.page is None or not head.first_page <= number <= head.page.number:
            return []
        if number == head.page.number:
            return head.page.ids()
        if len({each.rpartition(".")[0] for each in ids}) == 1 or not live_after:
            return ids
        previous = (await self._chunk(live_after[0])).previous
        return previous.ids() if previous else []

    async def _ids(self) -> AsyncIterator[str]:
        start = None
        while ids := await self._handle.ids(self._thread_id, start=start, limit=_BATCH):
            for chunk_id in ids:
                yield chunk_id
            if len(ids) < _BATCH:
                return
            start = ids[-1] + " "

    async def _delete(self, ids: list[str]) -> None:
        await asyncio.gather(*(self._handle.delete(self._thread_id, chunk_id) for chunk_id in ids))

    async def _chunk(self, chunk_id: str) -> Chunk:
        stored = await self._handle.get(self._thread_id, chunk_id)
        if stored is None:
            raise Unavailable("The thread was pruned or deleted while it was being read; try again.")
        return stored.value
