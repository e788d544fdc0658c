"""The node that answers a model's tool calls."""

from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from graphnest.context import current_run
from graphnest.tools.adapter import tool_message
from graphnest.tools.client import McpRuntimeClient
from graphnest.tools.siblings import among_siblings


class ToolsNode(ToolNode):
    """LangGraph's `ToolNode` over the tools of whichever run reaches it: `graph.add_node("tools", tools_node)`.

    Every call gets a result, also one whose arguments are not JSON.
    """

    def __init__(self, client: McpRuntimeClient) -> None:
        super().__init__([], awrap_tool_call=self._answer)
        self._client = client

    async def execute(self, state: Any, config: RunnableConfig | None = None) -> Any:
        """The node as a method, to call from a node of your own."""
        return await self.ainvoke(state, config)

    async def _answer(self, request: ToolCallRequest, _: object) -> ToolMessage:
        # Counted here too, as a slow callback can hold a call back from the executor until another has paused.
        run = current_run()
        async with among_siblings(run, f"node:{run.idempotency_key}"):
            return await self._call(request)

    async def _call(self, request: ToolCallRequest) -> ToolMessage:
        call, call_id = request.tool_call, request.tool_call["id"] or ""
        tools = await self._client.get_tools([call["name"]]) if isinstance(call["args"], dict) else []
        if tools and tools[0].name == call["name"]:
            answer: ToolMessage = await tools[0].ainvoke({**call, "type": "tool_call"}, request.runtime.config)
            return answer
        # The executor words the refusal, and adds it to the run's trace.
        result = await self._client.execute_tool(call["name"], call["args"], call_id=call_id)
        return tool_message(result, call["name"], call_id)

    def _parse_input(self, input: Any) -> tuple[list[ToolCall], Any]:
        calls, shape = super()._parse_input(input)
        if shape != "tool_calls":
            messages = input if shape == "list" else input["messages"] if isinstance(input, dict) else input.messages
            calls += broken_calls(next(message for message in reversed(messages) if isinstance(message, AIMessage)))
        return calls, shape


def broken_calls(message: AIMessage) -> list[Any]:
    """Calls whose arguments did not parse. A provider refuses the next request unless they have a result too."""
    broken = message.invalid_tool_calls
    return [{"name": call["name"] or "", "args": call["args"] or "", "id": call["id"]} for call in broken if call["id"]]
