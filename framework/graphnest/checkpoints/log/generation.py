"""A self-contained stretch of a log, indexed in memory."""

from collections.abc import Collection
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

    def fill(self, saved: Saved, channels: dict[str, Any], as_loaded: Collection[str] = ()) -> None:
        """Encodes the channels into `saved`. Those `as_loaded` take their parent's trees, without being looked at."""
        parent = self.checkpoints.get(saved.ns, {}).get(saved.parent_id or "") if as_loaded else None
        kept = {name: tree for name, tree in parent.channels.items() if name in as_loaded} if parent else {}
        trees, size = self.encode([each for each in channels.items() if each[0] not in kept])
        fresh = iter(trees)
        saved.channels = {name: kept.get(name) or next(fresh) for name in channels}
        saved.size = size + parent.size if parent and kept else size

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
