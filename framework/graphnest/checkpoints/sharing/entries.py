"""A generation's numbered entries.

An entry is `[kind, body]`, or `[kind, splices, base, cost]` for an edit of an earlier one, where `cost` is that of
replaying its chain of edits. An empty entry was pruned.
"""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Final

from msgspec import Raw

from graphnest.checkpoints.codec.trees import pack, unpack
from graphnest.checkpoints.sharing.splices import Body, Cell, apply, diff

MESSAGE: Final = "M"  # its body is a tree and the message's size; never edited

_ANCHOR_BYTES: Final = 48
_CANDIDATES: Final = 3
_KEPT_BODIES: Final = 16
_EDIT_COST: Final = 64  # besides the edit's own bytes
_FOUR_ITEMS: Final = 0x94  # MessagePack's first byte of an edit


class Entries:
    """Equal content gets the same number. An earlier version is recognised by its ends or its middle."""

    def __init__(self, stored: Iterable[bytes] = ()) -> None:
        self.packed = list(stored)
        self._reindex()

    def add(self, kind: str, body: Any) -> int:
        whole = pack((kind, body))
        number = self._numbers.get(whole)
        if number is not None:
            return number
        if kind == MESSAGE:
            return self._append(whole, whole)
        digest = sha256(whole).digest()
        number = self._numbers.get(digest)
        if number is None:
            edit = self._edit(kind, body, len(whole))
            number = self._append(edit, digest) if edit else self._append(whole, whole)
            self._anchor(number, kind, body)
        return number

    def read(self, number: int) -> tuple[str, Any]:
        """An entry's kind and whole body, which the caller must not change unless it is a message's."""
        edits = []
        while not (whole := self._bodies.get(number)):
            entry = unpack(self.packed[number])
            if len(entry) == 2:
                whole = entry[0], entry[1]
                break
            edits.append(entry[1])
            number = entry[2]
        if not edits:
            return whole
        kind, base = whole
        body = bytearray(base) if isinstance(base, bytes) else list(base)
        for splices in reversed(edits):
            apply(body, splices)
        return kind, bytes(body) if isinstance(body, bytearray) else body

    def expect(self, number: int, kind: str, body: Body) -> None:
        """Prepares for an entry that was just read to be added again, as it is or changed."""
        if number not in self._bodies:
            self._numbers.setdefault(sha256(pack((kind, body))).digest(), number)
            self._anchor(number, kind, body)

    def truncate(self, count: int) -> None:
        """Takes back what was added since there were `count` entries."""
        del self.packed[count:]
        self._reindex()

    def _reindex(self) -> None:
        self._numbers = dict(zip(self.packed, range(len(self.packed)), strict=True))
        self._anchors: dict[Cell, int] = {}
        self._bodies: dict[int, tuple[str, Any]] = {}
        self.weight = sum(map(len, self.packed))

    def _append(self, entry: bytes, key: bytes) -> int:
        number = self._numbers[key] = len(self.packed)
        self.packed.append(entry)
        self.weight += len(entry)
        return number

    def _anchor(self, number: int, kind: str, body: Body) -> None:
        if isinstance(body, bytes):
            self._anchors.update(dict.fromkeys(_ends(body), number))
            return
        self._anchors.update(dict.fromkeys((body[0], body[len(body) // 2], body[-1]), number))
        self._bodies[number] = kind, body
        if len(self._bodies) > _KEPT_BODIES:
            del self._bodies[next(iter(self._bodies))]

    def _edit(self, kind: str, body: Body, size: int) -> bytes | None:
        """An edit of a likely earlier version, if one halves the size and keeps reading proportional to the size."""
        cells = _ends(body) if isinstance(body, bytes) else body
        bases = {self._anchors[cell] for cell in self._anchors.keys() & cells}
        for base in sorted(bases, reverse=True)[:_CANDIDATES]:
            base_kind, old = self.read(base)
            if base_kind != kind:
                continue
            splices = pack(diff(old, body))
            if len(splices) < size // 2:
                cost = self._cost(base) + len(splices) + _EDIT_COST + max(len(old) - len(body), 0)
                return pack((kind, Raw(splices), base, cost)) if cost < 2 * size + 1024 else None
        return None

    def _cost(self, number: int) -> int:
        entry = self.packed[number]
        return unpack(entry)[3] if entry[0] == _FOUR_ITEMS else 0


def _ends(body: bytes) -> list[Cell]:
    return [body[:_ANCHOR_BYTES], body[-_ANCHOR_BYTES:]]
