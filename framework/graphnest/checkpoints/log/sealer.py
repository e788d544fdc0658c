"""Turns a head and new frames into the next head."""

from collections.abc import Iterator
from secrets import token_hex

from msgspec.structs import replace

from graphnest.checkpoints.log.frames import Frame
from graphnest.checkpoints.log.head import Head, PageRef
from graphnest.checkpoints.log.limits import Thresholds
from graphnest.checkpoints.log.pages import Pages


class Sealer:
    """`unclaimed` lists the pages that were sent to storage, but that no commit is known to have taken."""

    def __init__(self, pages: Pages, thresholds: Thresholds) -> None:
        self._pages, self._thresholds = pages, thresholds
        self.unclaimed: list[PageRef] = []

    async def seal(self, head: Head, frames: list[Frame], epoch: int) -> tuple[Head, list[PageRef]]:
        """The new head, and the pages that were stored for it."""
        if not frames:
            return replace(head, token=token_hex(8)), []
        if sum(frame.weight() for frame in frames) < 16 * self._thresholds.tail_bytes:
            tail = (*head.tail, await self._pages.blocks.compress(frames, lasting=False))
            if sum(map(len, tail)) <= self._thresholds.tail_bytes:
                return replace(head, token=token_hex(8), tail=tail), []
        known = len(self.unclaimed)
        for group in self._groups(await self._pages.read_tail(head) + frames):
            head = await self._add_page(head, group, epoch)
        return replace(head, token=token_hex(8), tail=()), self.unclaimed[known:]

    def _groups(self, frames: list[Frame]) -> Iterator[list[Frame]]:
        """A generation starts a page, so that loading it reads nothing older."""
        group: list[Frame] = []
        weight = 0
        for frame in frames:
            if group and (frame.opens or weight > self._thresholds.page_bytes):
                yield group
                group, weight = [], 0
            group.append(frame)
            weight += frame.weight()
        yield group

    async def _add_page(self, head: Head, frames: list[Frame], epoch: int) -> Head:
        block, step = await self._pages.blocks.compress(frames, lasting=True), self._thresholds.chunk_bytes
        slices = [block[start : start + step] for start in range(0, len(block), step)]
        newest = max(head.page.time if head.page else 0, *(frame.time for frame in frames))
        page = PageRef(head.next_page, epoch, token_hex(6), len(slices), newest)
        self.unclaimed.append(page)
        await self._pages.write(page, head.page, slices)
        opened = page.number if frames[0].opens else head.generation_page
        return replace(head, page=page, next_page=page.number + 1, generation_page=opened)
