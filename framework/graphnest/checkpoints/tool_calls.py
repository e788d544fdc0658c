"""Notices that a model has just decided to call tools, which must be stored before they run."""

from collections.abc import Iterable
from typing import Any, Final

from langchain_core.messages import AIMessage

_DEPTH: Final = 2
_MAX_KEYS: Final = 64


def awaited_calls(values: Iterable[Any], depth: int = _DEPTH) -> set[str]:
    """The tool calls that end the message lists among `values`, or inside the small dicts among them."""
    calls: set[str] = set()
    for value in values:
        while isinstance(value, list | tuple) and value:  # a delta snapshot is a tuple around the list
            value = value[-1]
        if AIMessage in type(value).__mro__:
            calls.update(f"{value.id} {call['id']} {call['name']}" for call in value.tool_calls)
        elif depth and type(value) is dict and len(value) <= _MAX_KEYS:
            calls |= awaited_calls(value.values(), depth - 1)
    return calls
