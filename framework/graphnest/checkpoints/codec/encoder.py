"""Values to trees."""

from typing import Any, Final

from graphnest.checkpoints.codec.classes import ERROR, MESSAGE, PLAIN, Classes, Shape
from graphnest.checkpoints.codec.trees import (
    ENUM,
    LIST,
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    MODEL,
    NODE_BYTES,
    PAIRS,
    TEXT,
    VALUE,
    Refusal,
    Tree,
    Unstorable,
)
from graphnest.checkpoints.codec.value_types import VALUE_TYPES
from graphnest.errors import TooLarge

LONG: Final = 256  # from this size a part is worth sharing

_TEXT_ONLY: Final = frozenset({str})
_INTEGERS: Final = range(-(2**63), 2**64)
_AS_BUILTIN: Final[dict[type, Any]] = {
    str: str.__str__,
    bytes: bytes,
    int: int,
    float: float,
    list: list,
    dict: dict,
}


class _Overflow(Exception):
    pass


class Encoder:
    """Encodes one value at a time. `size` is the approximate size of the last one."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self.size = 0

    def encode(self, value: Any, name: str) -> Tree:
        """A tree that shares nothing mutable with `value`. Errors call the value `name`."""
        self.size = 0
        try:
            return self._tree(value, 0)
        except Refusal as refusal:
            raise Unstorable(f"Cannot store `{name}`: {refusal}.") from None
        except _Overflow:
            raise TooLarge(f"Cannot store `{name}`: it is larger than {MAX_VALUE_BYTES >> 20} MB.") from None

    def _tree(self, value: Any, depth: int) -> Tree:
        cls = type(value)
        if cls is str:
            if len(value) >= LONG:
                self._grow(len(value))
                return self._long(value)
            self.size += len(value)
            return value if value.isascii() else _text(value)
        if value is None or cls is bool or cls is float:
            return value
        if cls is int and value in _INTEGERS:
            return value
        if depth >= MAX_DEPTH:
            raise Refusal(f"it contains itself, or is nested more than {MAX_DEPTH} levels deep")
        if cls is dict:
            return self._dict(value, depth + 1) if value else {}
        if cls is list:
            return self._list(value, depth + 1) if value else [LIST]
        if cls is bytes:
            self._grow(len(value))
            return self._long(value) if len(value) >= LONG else value
        return self._instance(value, Shape(VALUE, "builtins.int") if cls is int else self._classes.shape(cls), depth)

    def _grow(self, size: int) -> None:
        self.size += size
        if self.size > MAX_VALUE_BYTES:
            raise _Overflow

    def _long(self, value: str | bytes) -> Tree:
        return value if isinstance(value, bytes) or value.isascii() else _text(value)

    def _list(self, value: list[Any], depth: int) -> Tree:
        tree = [LIST, *[self._tree(item, depth) for item in value]]
        self._grow(NODE_BYTES * len(value))
        return tree

    def _dict(self, value: dict[Any, Any], depth: int) -> Tree:
        try:
            keys = "".join(value).encode()
        except (TypeError, UnicodeEncodeError):
            return self._pairs(value, depth)
        if not _TEXT_ONLY.issuperset(map(type, value)):
            return self._pairs(value, depth)
        tree = {key: self._tree(item, depth) for key, item in value.items()}
        self._grow(NODE_BYTES * len(value) + len(keys))
        return tree

    def _pairs(self, value: dict[Any, Any], depth: int) -> Tree:
        tree = [PAIRS, *[self._tree(part, depth) for pair in value.items() for part in pair]]
        self._grow(2 * NODE_BYTES * len(value))
        return tree

    def _instance(self, value: Any, shape: Shape, depth: int) -> Tree:
        kind = shape.kind
        if kind == MESSAGE:
            return self._message(value, shape, depth + 1)
        if kind == MODEL:
            return self._model(value, shape, depth + 1)
        if kind == VALUE:
            return [VALUE, shape.name, self._tree(VALUE_TYPES[shape.name].flatten(value), depth)]
        if kind == ENUM:
            return [ENUM, shape.name, self._tree(value.value, depth + 1)]
        if kind == ERROR:
            return self._tree(repr(value), depth)
        if kind == PLAIN:
            return self._tree(next(to(value) for cls, to in _AS_BUILTIN.items() if isinstance(value, cls)), depth)
        return [kind, shape.name, self._fields(value, shape, depth + 1)]

    def _message(self, value: Any, shape: Shape, depth: int) -> Tree:
        return self._model(value, shape, depth)

    def _model(self, value: Any, shape: Shape, depth: int) -> Tree:
        given, extra = value.__pydantic_fields_set__, value.__pydantic_extra__
        unset = " ".join([name for name in shape.fields if name not in given])
        return [MODEL, shape.name, self._fields(value, shape, depth), unset, self._tree(extra or None, depth)]

    def _fields(self, value: Any, shape: Shape, depth: int) -> Tree:
        try:
            fields = {name: self._tree(getattr(value, name), depth) for name in shape.fields}
        except AttributeError as error:
            raise Refusal(f"a `{type(value).__qualname__}` has no value for its field `{error.name}`") from None
        self._grow(2 * NODE_BYTES * len(fields))
        return fields


def _text(value: str) -> Tree:
    try:
        value.encode()
    except UnicodeEncodeError:
        return [TEXT, value.encode(errors="surrogatepass")]
    return value
