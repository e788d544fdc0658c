"""The step between a call that needs approval and its tool."""

from typing import Any, Protocol

from graphnest.context import Entry
from graphnest.tools.result import ToolResult
from graphnest.tools.spec import ToolSpec


class Gate(Protocol):
    async def __call__(self, spec: ToolSpec, arguments: dict[str, Any], entry: Entry) -> ToolResult | None:
        """Return None to let the call run, or the result to give in its place. Raise, as `interrupt` does, to wait.

        The arguments are valid. `entry.key` identifies the call within its task; only the executor records to `entry`.
        """


class ClosedGate:
    """Refuses every call, as nobody can be asked."""

    async def __call__(self, spec: ToolSpec, arguments: dict[str, Any], entry: Entry) -> ToolResult | None:
        return ToolResult.failure(f"The tool `{spec.name}` needs approval, and this service has no way to ask for it.")
