"""A self-contained stretch of a log, indexed in memory."""

from typing import Any

from graphnest.checkpoints.codec.classes import Classes
from graphnest.checkpoints.log.frames import Frame, Saved, Writes, weight_of
from graphnest.checkpoints.sharing.entries import Entries
from graphnest.checkpoints.sharing.interner import Interner, Resolver
from graphnest.checkpoints.sharing.memo import Memo


class Generation:
    """Its frames refer only to its own entries. `checkpoints` are by namespace and id, in the order of the log."""

    def __init__(self, classes: Classes, frames: list[Frame]) -> None:
        self.frames = frames
        self.entries = Entries(entry for frame in frames for entry in frame.entries)
        self.memo = Memo()
        self._classes = classes
        self._interner = Interner(classes, self.entries, self.memo)
        self._framed = len(self.entries.packed)
        self.reindex()

    @property
    def weight(self) -> int:
        return self.entries.weight + self._indexed

    def reindex(self) -> None:
        self.checkpoints: dict[str, dict[str, Saved]] = {}
        self.writes: dict[tuple[str, str], list[Writes]] = {}
        self.values: dict[tuple[str, str], bytes] = {}
        self._indexed = 0
        for frame in self.frames:
            for saved in frame.checkpoints:
                self.index_checkpoint(saved)
            for writes in frame.writes:
                self.index_writes(writes)
            for value in frame.values:
                self.index_value(*value)
            for _, key, data in frame.records:
                self.count_record(key, data)

    def index_checkpoint(self, saved: Saved) -> None:
        self.checkpoints.setdefault(saved.ns, {})[saved.id] = saved
        self._indexed += weight_of(saved)

    def index_writes(self, writes: Writes) -> None:
        self.writes.setdefault((writes.ns, writes.checkpoint_id), []).append(writes)
        self._indexed += weight_of(writes)

    def index_value(self, kind: str, key: str, tree: bytes) -> None:
        self.values[kind, key] = tree
        self._indexed += len(key) + len(tree)

    def count_record(self, key: str, data: bytes | None) -> None:
        """Records are not indexed, but a cold read passes over them."""
        self._indexed += len(key) + len(data or b"")

    def encode(self, named: list[tuple[str, Any]]) -> tuple[list[bytes], int]:
        """The values' packed trees and their total size. A failure leaves no trace."""
        interner, trees, size = self._interner, [], 0
        try:
            for name, value in named:
                trees.append(interner.dumps(value, name))
                size += interner.size
        except BaseException:
            self.discard()
            raise
        return trees, size

    def settle(self, frame: Frame) -> None:
        """Puts the entries that encoding has added into `frame`."""
        frame.entries += self.entries.packed[self._framed :]
        self._framed = len(self.entries.packed)

    def discard(self) -> None:
        """Forgets the entries that are in no frame, and all live objects."""
        self.entries.truncate(self._framed)
        self.memo.clear()

    def resolver(self, *, remember: bool = False, reuse: bool = False) -> Resolver:
        return Resolver(self._classes, self.entries, self.memo if remember else None, reuse=reuse)
