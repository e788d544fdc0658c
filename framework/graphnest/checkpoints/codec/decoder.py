"""Trees to values."""

from typing import Any

from graphnest.checkpoints.codec.classes import Classes
from graphnest.checkpoints.codec.instances import restore_enum, restore_model, restore_named_tuple, restore_object
from graphnest.checkpoints.codec.trees import (
    ENUM,
    LIST,
    MODEL,
    NAMED_TUPLE,
    OBJECT,
    PAIRS,
    TEXT,
    VALUE,
    Refusal,
    Tree,
    Unloadable,
    unpack,
)
from graphnest.checkpoints.codec.value_types import VALUE_TYPES


class Decoder:
    """Serves one load, so a class that is replaced between loads is noticed."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._found: dict[tuple[str, str], Any] = {}

    def decode(self, data: bytes, name: str) -> Any:
        """The value in a packed tree. Errors call it `name`."""
        try:
            return self._value(unpack(data))
        except Refusal as refusal:
            raise Unloadable(f"Cannot load `{name}`: {refusal}.") from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise Unloadable(f"Cannot load `{name}`: its stored form is damaged.") from error

    def _value(self, tree: Tree) -> Any:
        """Takes `tree` over: its dicts become the value's."""
        cls = type(tree)
        if cls is dict:
            for key, item in tree.items():
                if item and type(item) in (list, dict):
                    tree[key] = self._value(item)
            return tree
        if cls is not list:
            return tree
        tag = tree[0]
        if type(tag) is int:
            return self._entry(tag)
        if tag == LIST:
            return [self._value(item) for item in tree[1:]] if len(tree) > 1 else []
        return self._tagged(tag, tree)

    def _tagged(self, tag: str, tree: Tree) -> Any:
        if tag == MODEL:
            return restore_model(self._class(tree), self._value(tree[2]), tree[3].split(), self._value(tree[4]))
        if tag == PAIRS:
            return dict(zip(map(self._value, tree[1::2]), map(self._value, tree[2::2]), strict=True))
        if tag == TEXT:
            return tree[1].decode(errors="surrogatepass")
        if tag == VALUE:
            return VALUE_TYPES[tree[1]].restore(self._value(tree[2]))
        restore = {OBJECT: restore_object, NAMED_TUPLE: restore_named_tuple, ENUM: restore_enum}[tag]
        return restore(self._class(tree), self._value(tree[2]))

    def _class(self, tree: Tree) -> Any:
        key = tree[1], tree[0]
        if key not in self._found:
            self._found[key] = self._classes.find(*key)
        return self._found[key]

    def _entry(self, number: int) -> Any:
        raise LookupError(number)
