"""Empties the entries that nothing refers to, without decoding any class."""

from collections import deque
from collections.abc import Iterable, Iterator

from graphnest.checkpoints.codec.trees import Tree, pack, unpack
from graphnest.checkpoints.sharing.entries import MESSAGE, Entries
from graphnest.checkpoints.sharing.splices import Cell


def only_reachable(entries: Entries, roots: Iterable[bytes]) -> list[bytes]:
    """The entries under their old numbers. An edit whose base goes is stored whole, so nothing removed lingers."""
    live = _reachable(entries, roots)
    return [_standing(entries, number, live) if number in live else b"" for number in range(len(entries.packed))]


def _reachable(entries: Entries, roots: Iterable[bytes]) -> set[Cell]:
    found: set[Cell] = set(roots)
    waiting = deque(found)
    while waiting:
        fresh = set(_inside(entries, waiting.popleft(), found)) - found
        found |= fresh
        waiting += fresh
    return found


def _inside(entries: Entries, cell: Cell, found: set[Cell]) -> Iterable[Cell]:
    if isinstance(cell, bytes):
        return _references(unpack(cell))
    entry = unpack(entries.packed[cell])
    if len(entry) > 2 and entry[2] in found:  # the rest is reached through its base, which keeps this linear
        return [added for _, _, items in entry[1] if isinstance(items, list) for added in items]
    kind, body = entries.read(cell)
    if kind == MESSAGE:
        return _references(body[0])
    return () if isinstance(body, bytes) else body


def _references(tree: Tree) -> Iterator[int]:
    if type(tree) is list and len(tree) == 1 and type(tree[0]) is int:
        yield tree[0]
    elif type(tree) in (list, dict):
        for item in tree.values() if type(tree) is dict else tree:
            yield from _references(item)


def _standing(entries: Entries, number: int, live: set[Cell]) -> bytes:
    entry = unpack(entries.packed[number])
    return entries.packed[number] if len(entry) == 2 or entry[2] in live else pack(entries.read(number))
