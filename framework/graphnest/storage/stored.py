"""A record as it was read, and the cursor that continues a scan after it."""

import base64
from typing import Generic, TypeVar

import msgspec

from graphnest.context import Owner
from graphnest.errors import Invalid
from graphnest.storage import keys
from graphnest.storage.codec import Codec
from graphnest.storage.collection import T
from graphnest.storage.driver import Row

P = TypeVar("P", str, float)


class Stored(Generic[T]):
    """`value` is decoded on first use, so one damaged record does not fail the page that holds it."""

    __slots__ = ("_codec", "_row", "_value", "revision")

    def __init__(self, row: Row, codec: Codec[T], value: T | None = None) -> None:
        self._row = row
        self._codec = codec
        self._value = value
        self.revision = row.revision

    @property
    def value(self) -> T:
        if self._value is None:
            self._value = self._codec.decode(self._row.body)
        return self._value

    @property
    def owner(self) -> Owner:
        return Owner(self._part(1), self._part(2))

    @property
    def partition(self) -> str:
        return self._part(3)

    @property
    def id(self) -> str:
        return self._part(4)

    @property
    def cursor(self) -> str:
        """URL-safe text to pass as `after` to the `scan` or `due` that returned this record. It is not secret."""
        packed = msgspec.msgpack.encode((self._row.position, self._row.key))
        return base64.urlsafe_b64encode(packed).decode().rstrip("=")

    def _part(self, number: int) -> str:
        return keys.unescape(self._row.key.split(keys.SEPARATOR)[number])

    def __repr__(self) -> str:
        return f"Stored({self.owner}, partition={self.partition!r}, id={self.id!r}, revision={self.revision!r})"


def read_cursor(cursor: str | None, position_type: type[P]) -> tuple[P, str] | None:
    if cursor is None:
        return None
    try:
        position, key = msgspec.msgpack.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[str | float, str])
    except (ValueError, msgspec.DecodeError):
        position = None
    if not isinstance(position, position_type):
        raise Invalid("The cursor is not one that this listing gave out.")
    return position, key
