"""Rules about a list of messages: where a turn begins, and that every tool call has a result."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from graphnest.runs.state.run import Mark, new_id

_NO_RESULT = "The run ended before this call's result was recorded. The call may or may not have taken effect."


def mark_of(messages: Sequence[Any]) -> Mark:
    return Mark(len(messages), getattr(messages[-1], "id", None)) if messages else Mark()


def since(messages: list[Any], mark: Mark | None) -> list[Any]:
    """The messages after `mark`. If the graph removed the marked one, those from the last human message on."""
    if mark and mark.last_id is None and mark.count <= len(messages):
        return messages[mark.count :]
    positions = range(len(messages) - 1, -1, -1)
    for position in positions if mark else ():
        if mark and getattr(messages[position], "id", None) == mark.last_id:
            return messages[position + 1 :]
    return messages[next((at for at in positions if isinstance(messages[at], HumanMessage)), 0) :]


def call_ids(message: Any) -> dict[str, str]:
    """The names of a message's tool calls, broken ones too, by id."""
    if not isinstance(message, AIMessage):
        return {}
    calls: list[Mapping[str, Any]] = [*message.tool_calls, *message.invalid_tool_calls]
    return {call["id"]: call.get("name") or "" for call in calls if call.get("id")}


def has_open_calls(messages: Sequence[Any]) -> bool:
    waiting: set[str] = set()
    for message in messages:
        if isinstance(message, ToolMessage):
            waiting.discard(message.tool_call_id)
        elif waiting:
            return True
        else:
            waiting.update(call_ids(message))
    return bool(waiting)


def repaired(messages: Sequence[Any], known: Mapping[str, ToolMessage], coming: set[str]) -> list[Any]:
    """`messages` with a result right after each call: the `known` one, or an error. Results `coming` are left out."""
    result: list[Any] = []
    waiting: dict[str, str] = {}
    for message in messages:
        if isinstance(message, ToolMessage):
            waiting.pop(message.tool_call_id, None)
        else:
            result += _results(waiting, known)
            waiting = call_ids(message)
        result.append(message)
    return result + _results({key: name for key, name in waiting.items() if key not in coming}, known)


def partial(message_id: str, text: str) -> AIMessage:
    return AIMessage(text, id=message_id, response_metadata={"partial": True})


def _results(calls: Mapping[str, str], known: Mapping[str, ToolMessage]) -> list[ToolMessage]:
    results = [
        known.get(key) or ToolMessage(_NO_RESULT, tool_call_id=key, name=name, status="error")
        for key, name in calls.items()
    ]
    return [result if result.id else result.model_copy(update={"id": new_id()}) for result in results]
