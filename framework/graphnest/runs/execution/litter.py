"""Frees the states of ended runs before they pile up."""

import gc

_COLLECT_AFTER_BYTES = 128 << 20
_QUICK_ROUNDS = 16
"""Runs that were going during a quick collection are only freed by a full one, which also scans the caches."""


class Litter:
    """LangGraph's loop is a reference cycle that holds the state, and Python collects by count, not by size."""

    def __init__(self) -> None:
        self._bytes = self._rounds = 0

    def add(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _COLLECT_AFTER_BYTES:
            self._bytes, self._rounds = 0, self._rounds + 1
            gc.collect(1 if self._rounds % _QUICK_ROUNDS else 2)
