"""A tool as LangChain sees it."""

import asyncio
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, AsyncCallbackManagerForToolRun
from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import RunnableConfig, ensure_config, patch_config, var_child_runnable_config
from langchain_core.tools import BaseTool
from pydantic import Field

from graphnest.errors import GraphnestError
from graphnest.tools.executor import ToolExecutor
from graphnest.tools.result import ToolResult


class ManagedTool(BaseTool):
    """Holds only a name and a schema. Who may call it, and with which credentials, is decided at each call."""

    executor: ToolExecutor = Field(exclude=True, repr=False)
    loop: asyncio.AbstractEventLoop = Field(exclude=True, repr=False, default_factory=asyncio.get_running_loop)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """A model's call gets LangChain's callbacks, without the inspection that it repeats for every call."""
        if kwargs or not (isinstance(input, dict) and input.get("type") == "tool_call"):
            return await super().ainvoke(input, config, **kwargs)
        config = ensure_config(config)
        observer = await self._announce(input, config)
        token = var_child_runnable_config.set(patch_config(config, callbacks=observer.get_child()))
        try:
            output = await self._arun(input["args"], input["id"])
        except BaseException as error:
            await observer.on_tool_error(error, tool_call_id=input["id"])
            raise
        finally:
            var_child_runnable_config.reset(token)
        await observer.on_tool_end(output, name=self.name)
        return output

    async def _announce(self, call: dict[str, Any], config: RunnableConfig) -> AsyncCallbackManagerForToolRun:
        tags, metadata = config.get("tags"), config.get("metadata")
        manager = AsyncCallbackManager.configure(
            config.get("callbacks"), self.callbacks, self.verbose, tags, self.tags, metadata, self.metadata
        )
        return await manager.on_tool_start(
            {"name": self.name, "description": self.description},
            str(call["args"]),
            run_id=config.pop("run_id", None),
            name=config.get("run_name"),
            inputs=call["args"],
            tool_call_id=call["id"],
        )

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
