"""Records to bytes and back. What cannot be stored is refused here, before it can join a batch."""

from collections.abc import Iterable, Mapping
from typing import Any, Generic

import msgspec

from graphnest.errors import GraphnestError, Invalid, TooLarge
from graphnest.storage.collection import Collection, T

MAX_BODY_BYTES = 15 * 1024 * 1024
_MAX_NAMED_DEPTH = 16
_UNENCODABLE = (OverflowError, TypeError, ValueError, RecursionError, msgspec.EncodeError)


class Codec(Generic[T]):
    def __init__(self, collection: Collection[T]) -> None:
        self._name = collection.name
        self._encoder = msgspec.msgpack.Encoder(enc_hook=_plain)
        self._decoder = msgspec.msgpack.Decoder(collection.record_type)

    def encode(self, value: T) -> bytes:
        try:
            body = self._encoder.encode(value)
        except _UNENCODABLE as error:
            raise Invalid(f"`{self._name}{_culprit(value)}` cannot be stored: {_reason(error)}.") from None
        if len(body) > MAX_BODY_BYTES:
            raise TooLarge(f"A record of `{self._name}` may have {MAX_BODY_BYTES} bytes; this one has {len(body)}.")
        return body

    def decode(self, body: bytes) -> T:
        try:
            return self._decoder.decode(body)
        except msgspec.DecodeError as error:
            raise GraphnestError(f"A stored record of `{self._name}` does not fit its type: {error}.") from error


def _plain(value: object) -> str:
    """A subclass of `str`, such as a message's `text`, is stored as its characters."""
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")


def _reason(error: Exception) -> str:
    match error:
        case OverflowError():
            return "it holds an integer beyond 64 bits"
        case UnicodeError():
            return "it holds a lone surrogate"
        case RecursionError():
            return "it is nested too deeply"
    return str(error)


def _culprit(value: object, depth: int = _MAX_NAMED_DEPTH) -> str:
    """Return the path to the innermost part that cannot be encoded. The path never holds the value itself."""
    for name, part in _parts(value) if depth else ():
        try:
            msgspec.msgpack.encode(part, enc_hook=_plain)
        except _UNENCODABLE:
            return f".{ascii(str(name)[:64])[1:-1]}{_culprit(part, depth - 1)}"
    return ""


def _parts(value: object) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value).items()
    if isinstance(value, Mapping):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple) else ()
