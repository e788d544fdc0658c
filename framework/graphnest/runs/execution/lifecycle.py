"""The `lifecycle` stream mode: when each subgraph starts and ends, read from LangGraph's `tasks` events."""

from collections.abc import Callable, Mapping
from typing import Any, Self

Namespace = tuple[str, ...]


class Lifecycle:
    """A subgraph starts with its first event, and ends with the task that called it, or else with the block."""

    def __init__(self, publish: Callable[[Namespace, str, Any], None]) -> None:
        self._publish = publish
        self._open: dict[Namespace, str] = {}
        self._calls: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for namespace in reversed(list(self._open)):
            self._end(namespace, error if isinstance(error, Exception) else None, interrupted=True)

    def see(self, namespace: Namespace, mode: str, data: Any) -> None:
        if mode != "tasks":
            return
        if namespace and namespace not in self._open:
            self._open[namespace] = next(part for part in reversed(namespace) if ":" in part).rpartition(":")[2]
            self._send(namespace, "started")
        if "input" in data:
            self._calls[data["id"]] = _tool_call_id(data["input"])
            return
        for ended in [each for each, task_id in self._open.items() if task_id == data["id"]]:
            self._end(ended, data["error"], interrupted=bool(data["interrupts"]))
        self._calls.pop(data["id"], None)

    def _end(self, namespace: Namespace, error: object, *, interrupted: bool) -> None:
        if error:
            self._send(namespace, "failed", error={"error": type(error).__name__, "message": str(error)})
        else:
            self._send(namespace, "interrupted" if interrupted else "completed")
        del self._open[namespace]

    def _send(self, namespace: Namespace, event: str, **facts: Any) -> None:
        if call_id := self._calls.get(self._open[namespace]):
            facts["tool_call_id"] = call_id
        self._publish(namespace, "lifecycle", {"event": event, "namespace": namespace, **facts})


def _tool_call_id(given: Any) -> str | None:
    """The id of the tool call that a task was given, if it was given exactly one."""
    if isinstance(given, Mapping):
        messages = given.get("messages")
        last = messages[-1] if isinstance(messages, list) and messages else None
        given = [given["tool_call"]] if "tool_call" in given else getattr(last, "tool_calls", None)
    call = given[0] if isinstance(given, list) and len(given) == 1 else None
    return call.get("id") if isinstance(call, Mapping) and call.get("type") == "tool_call" else None
