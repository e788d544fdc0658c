"""A tool as LangChain sees it."""

import asyncio
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import Field

from graphnest.errors import GraphnestError
from graphnest.tools.executor import ToolExecutor
from graphnest.tools.result import ToolResult


class ManagedTool(BaseTool):
    """Holds only a name and a schema. Who may call it, and with which credentials, is decided at each call."""

    executor: ToolExecutor = Field(exclude=True, repr=False)
    loop: asyncio.AbstractEventLoop = Field(exclude=True, repr=False, default_factory=asyncio.get_running_loop)

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # As keywords, arguments named `config` or `run_manager` would be taken for LangChain's own.
        return (tool_input, tool_call_id), {}

    async def _arun(self, arguments: object, call_id: str | None) -> ToolMessage | str:
        result = await self.executor.execute(self.name, arguments, call_id=call_id)
        return result.content if call_id is None else tool_message(result, self.name, call_id)

    def _run(self, arguments: object, call_id: str | None) -> ToolMessage | str:
        if asyncio._get_running_loop() is self.loop:
            raise GraphnestError(f"`invoke` would block the event loop. Call the tool `{self.name}` with `ainvoke`.")
        return asyncio.run_coroutine_threadsafe(self._arun(arguments, call_id), self.loop).result()


def tool_message(result: ToolResult, name: str, call_id: str) -> ToolMessage:
    """The message that answers a model's call."""
    return ToolMessage(result.content, name=name, tool_call_id=call_id, status="success" if result.success else "error")
