"""Bounds the large bodies that one process handles at once. Each takes many times its size while it is handled."""

import asyncio
import gc

from graphnest.errors import Unavailable

SMALL_BYTES = 512 << 10
"""A body up to this size is never counted, and never refused for want of room."""
HOLD_SECONDS = 60
"""A run or a stream may last for hours, but its body is parsed and stored at its start."""


class BodyBudget:
    def __init__(self, max_body: int, total: int) -> None:
        self.max_body = max_body
        self.total = self.free = max(total, max_body)
        self._uncollected = 0

    def collect_after(self, size: int) -> None:
        """The runs of earlier bodies left them in old cycles, which only a full collection frees."""
        self._uncollected += size
        if self._uncollected > self.total // 2:
            self._uncollected = 0
            gc.collect()


class Share:
    """One request's part of the budget. It grows with the bytes that arrive, so a declared length holds nothing."""

    def __init__(self, budget: BodyBudget) -> None:
        self._budget, self._size = budget, 0
        self._expiry: asyncio.TimerHandle | None = None

    def check_room(self, size: int) -> None:
        """A refused body makes room at once, so that of many that arrive together, one gets through."""
        if size - self._size > self._budget.free:
            self.release()
            raise Unavailable("This replica is busy with other large requests.", code="overloaded", retry_after=2)

    def grow_to(self, size: int) -> None:
        self.check_room(size)
        self._budget.free -= size - self._size
        self._size = size

    def release_later(self) -> None:
        """Call this once the body has arrived. It is safe to repeat."""
        if not self._expiry:
            self._expiry = asyncio.get_running_loop().call_later(HOLD_SECONDS, self.release)
            self._budget.collect_after(self._size)

    def release(self) -> None:
        self._budget.free += self._size
        self._size = 0
        if self._expiry:
            self._expiry.cancel()
