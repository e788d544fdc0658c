"""What an end user may see of the `events` and `tools` streams: answers and tool calls, as in the messages.

LangChain's own events also hold prompts, each node's state, and what a tool writes to the state.
"""

from collections.abc import Callable, Mapping
from typing import Any

Object = dict[str, Any]
_DATA_KEYS = {
    "on_chat_model_start": (),
    "on_chat_model_stream": ("chunk",),
    "on_chat_model_end": ("output",),
    "on_tool_start": ("input",),
    "on_tool_end": ("input", "output"),
    "on_tool_error": (),
}
_DISPLAY_KEYS = ("emit-messages", "emit-tool-calls", "predict_state")
"""Metadata with which a graph tells CopilotKit what to show."""
_RESULT_KEYS = ("type", "id", "name", "tool_call_id", "content", "status")


def is_silent(event: Mapping[str, Any]) -> bool:
    """Whether the event is of a model call whose tokens are not for the user."""
    if not event["event"].startswith("on_chat_model"):
        return False
    return "nostream" in event.get("tags", ()) or event.get("metadata", {}).get("stream_channel") == "processing"


def shown_event(event: Object, shown_metadata: Callable[[Object], Mapping[str, Any]]) -> Object | None:
    """An event of `astream_events`."""
    kind, metadata = event["event"], event.get("metadata") or {}
    if kind not in _DATA_KEYS or is_silent(event):
        return None
    data = _picked(event["data"], _DATA_KEYS[kind])
    if kind == "on_tool_end":
        data["output"] = _result(data.get("output"))
        if data["output"] is None:
            return None
    metadata = {**shown_metadata(metadata), **_picked(metadata, _DISPLAY_KEYS)}
    return {**_picked(event, ("event", "name", "run_id", "parent_ids")), "tags": [], "metadata": metadata, "data": data}


def shown_tool_event(event: Object) -> Object | None:
    """An event of LangGraph's `tools` mode."""
    match event.get("event"):
        case "tool-started" | "tool-output-delta":
            return event
        case "tool-finished":
            return {**event, "output": _result(event.get("output"))}
        case "tool-error":
            return {**event, "message": "The tool failed."}
    return None


def _result(output: Any) -> Object | None:
    """The tool's message, which a `Command` has among its updates."""
    if not isinstance(output, dict):
        return None
    update = output.get("update")
    messages = update.get("messages") if isinstance(update, dict) else [output]
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, dict) and message.get("type") == "tool":
            return _picked(message, _RESULT_KEYS)
    return None


def _picked(given: Object, keys: tuple[str, ...]) -> Object:
    return {key: given[key] for key in keys if key in given}
