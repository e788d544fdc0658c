"""Follows every LangChain tool call of a run, whichever node makes it."""

import asyncio
import json
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp

from graphnest.context import to_json
from graphnest.runs.execution.progress import Progress


class ToolWatch(BaseCallbackHandler):
    """Sends `tool` events, and keeps each result in case its step is cut short."""

    run_inline = True
    ignore_chain = ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._loop = asyncio.get_running_loop()
        self._calls: dict[UUID, dict[str, Any]] = {}

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        call = self._calls[run_id] = {"name": serialized.get("name"), "call_id": kwargs.get("tool_call_id")}
        self._publish({**call, "status": "started", "args": kwargs.get("inputs")})

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        call = self._calls.pop(run_id, {})
        if not isinstance(output, ToolMessage):
            self._publish({**call, "status": "success"})
            return
        self._publish({**call, "status": output.status, "result": output.content})
        self._loop.call_soon_threadsafe(self._progress.keep_result, output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        status = "waiting" if isinstance(error, GraphBubbleUp) else "error"
        self._publish({**self._calls.pop(run_id, {}), "status": status})

    def _publish(self, event: dict[str, Any]) -> None:
        if (context := self._progress.context).is_streamed:
            context.publish(
                "tool", json.loads(context.secrets.scrub_json(to_json(event))) if context.secrets else event
            )
