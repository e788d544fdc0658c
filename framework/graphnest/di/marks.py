"""The one way in which decorators label methods, and features find them."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M")

_MARKS = "__graphnest_marks__"


def mark(fn: F, value: object) -> F:
    """Attaches `value` to a method and returns that same method. A method may carry several marks."""
    function = getattr(fn, "__func__", fn)
    setattr(function, _MARKS, (value, *getattr(function, _MARKS, ())))
    return fn


def marks_of(cls: type, kind: type[M]) -> Iterator[tuple[str, M]]:
    """Method names with their marks of this kind, in the order written. An overriding method starts unmarked."""
    members = {name: member for base in reversed(cls.__mro__[:-1]) for name, member in vars(base).items()}
    for name, member in members.items():
        function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        marks = getattr(function, "__dict__", {}).get(_MARKS, ()) if callable(function) else ()
        if isinstance(marks, tuple):
            yield from ((name, value) for value in marks if isinstance(value, kind))
