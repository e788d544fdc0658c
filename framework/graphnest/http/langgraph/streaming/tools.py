"""The `tools` stream mode. LangGraph and its SDKs have different names for the same events."""

import json

from graphnest.context import to_json

_KINDS = {
    "tool-started": ("on_tool_start", "input", "input"),
    "tool-output-delta": ("on_tool_event", "delta", "data"),
    "tool-finished": ("on_tool_end", "output", "output"),
    "tool-error": ("on_tool_error", "message", "error"),
}


class ToolEvents:
    """Only a call's first event names its tool, while clients expect the name in each."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def data(self, encoded: bytes) -> bytes:
        given = json.loads(encoded)
        if given.get("event") not in _KINDS:  # A `RemoteGraph` relays events that are already in the SDKs' form.
            return encoded
        (event, theirs, ours), call_id = _KINDS[given["event"]], given["tool_call_id"]
        name = self._names.setdefault(call_id, given.get("tool_name", ""))
        return to_json({"event": event, "toolCallId": call_id, "name": name, ours: given.get(theirs)})
