"""Edits between two versions of a sequence, found in linear time."""

from typing import Any

Cell = int | bytes  # an entry's number, or a packed tree
Body = list[Cell] | bytes
Splice = tuple[int, int, Any]  # what replaces old[start:stop]


def diff(old: Any, new: Any) -> list[Splice]:
    """Splices in ascending order that turn `old` into `new`, both lists of cells or both bytes."""
    start = _common_prefix(old, new)
    end = _common_prefix(old[start:][::-1], new[start:][::-1])
    old_stop, middle = len(old) - end, new[start : len(new) - end]
    if isinstance(new, bytes) or start == old_stop:
        return [(start, old_stop, middle)]
    return _scattered(old, start, old_stop, middle)


def apply(body: Any, splices: list[Splice]) -> None:
    for start, stop, items in reversed(splices):
        body[start:stop] = items


def _common_prefix(a: Any, b: Any) -> int:
    """Bisects with slice comparisons, which run at C speed."""
    low, high = 0, min(len(a), len(b))
    if a[:high] == b[:high]:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle)
    return low


def _scattered(old: list[Cell], cursor: int, stop: int, new: list[Cell]) -> list[Splice]:
    """Keeps the cells that are still in order, so a sliding window or a few changed keys cost only the change."""
    places = {old[place]: place for place in range(stop - 1, cursor - 1, -1)}
    splices: list[Splice] = []
    added: list[Cell] = []
    for at, cell in enumerate(new):
        place = cursor if cursor < stop and old[cursor] == cell else places.get(cell, -1)
        # A jump needs two matching cells, or one moved cell would skip all that lies before it.
        if place < cursor or (place > cursor and old[place : min(place + 2, stop)] != new[at : at + 2]):
            added.append(cell)
            continue
        if added or place > cursor:
            splices.append((cursor, place, added))
        cursor, added = place + 1, []
    return [*splices, (cursor, stop, added)]
