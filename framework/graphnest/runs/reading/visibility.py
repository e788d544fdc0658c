"""What of a thread's state and events an end user may see: messages, and the declared output."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from graphnest.context import Caller, Event, to_json
from graphnest.context.caller import STATE_WRITE
from graphnest.graphs import Graph

_FOR_EVERYONE = frozenset({"token", "messages", "tool", "custom", "reset", "gap"})


class View:
    """A graph's state as one caller may see it."""

    def __init__(self, caller: Caller, graph: Graph) -> None:
        self.is_whole = caller.may(STATE_WRITE)
        self._has_state = graph.has_state
        self._keys = {"messages", "__interrupt__", *(graph.output_keys or ())}

    def values(self, values: Any) -> Any:
        if self.is_whole or not self._has_state:
            return values
        return {key: value for key, value in values.items() if key in self._keys} if isinstance(values, Mapping) else {}

    def event(self, event: Event) -> Event | None:
        """The event, a part of it, or None."""
        if self.is_whole:
            return event
        if event.kind in _FOR_EVERYONE:
            return None if event.source and event.source.internal else event
        if event.kind not in ("values", "updates") or event.namespace:
            return None
        data = json.loads(event.data)
        if event.kind == "values":
            return replace(event, data=to_json(self.values(data)))
        return replace(event, data=to_json({node: self._update(node, update) for node, update in data.items()}))

    def _update(self, node: str, update: Any) -> Any:
        if node == "__interrupt__":
            return update
        if not self._has_state:
            return None
        return [self.values(part) for part in update] if isinstance(update, list) else update and self.values(update)
