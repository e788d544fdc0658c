"""An end user sees messages and declared output, and nothing of how they came about."""

import json

from langchain_core.messages import AIMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import START, MessagesState, StateGraph

from graphnest import (
    AbstractGraphBuilder,
    Caller,
    GraphService,
    GraphSettings,
    McpRuntimeClient,
    ModelInitializer,
    current_run,
    tool,
)
from graphnest.testing import ScriptedModel, TestApp
from tests.support.graphs import chain, events_of, service
from tests.support.people import ANN, AUTH, As, end_user, ok


class Settings(GraphSettings):
    system_prompt: str = "hidden prompt"


@langchain_tool
async def margin(sku: str) -> str:
    """The shop's margin."""
    return "hidden margin"


class Risk(AbstractGraphBuilder[Settings]):
    version = "1.0.0"

    def __init__(self, tools: McpRuntimeClient, models: ModelInitializer):
        self.tools, self.models = tools, models

    @tool
    async def score(self, rule: str) -> str:
        """The customer's fraud score."""
        return "hidden score"

    async def screen(self, state):
        current_run().note("hidden note")
        await self.tools.execute_tool("score", {"rule": "hidden rule"})
        await (await self.models.initialize_chat_model()).ainvoke("Judge.")

    async def price(self, state):
        await margin.ainvoke({"type": "tool_call", "id": "c", "name": "margin", "args": {"sku": "hidden sku"}})
        return {"messages": [AIMessage("It costs $5.")]}

    async def build_graph(self):
        graph = StateGraph(MessagesState).add_node(self.screen, metadata={"stream_channel": "processing"})
        graph.add_node("nested", chain(self.price).compile())
        return graph.add_edge(START, "screen").add_edge("screen", "nested")


def risk():
    config = {"test": {"settings": {"available_tools": ["score"]}}}
    return TestApp(service(Risk), env=AUTH, config=config, overrides=[ScriptedModel(["hidden thought"] * 3).override()])


async def test_a_stream_has_no_notes_and_no_arguments_or_results_of_tools():
    async def stream(headers):
        return [each[:2] async for each in events_of(await As(app, headers).post("/stream", message="Price?"))]

    async with risk() as app:
        whole, shown = json.dumps(await stream(ANN)), await stream(end_user("ann"))
        direct = [each async for each in app.get(GraphService).stream(Caller("ann"), message="Price?")]
    assert all(f"hidden {what}" in whole for what in ("note", "rule", "score", "sku", "margin"))
    assert "hidden thought" not in whole
    for events in (shown, direct):
        assert "hidden" not in repr(events)
        calls = [(data["name"], data["status"]) for event, data in events if event == "tool"]
        assert calls == [(name, status) for name in ("score", "margin") for status in ("started", "success")]


async def test_the_defaults_of_settings_are_for_those_who_may_write_them():
    async with risk() as app:
        for path in ("/versions", "/assistants/test/schemas"):
            assert "hidden prompt" not in json.dumps(ok(await As(app, end_user("ann")).get(path)))
        for headers in (ANN, end_user("ann", scope="settings:write")):
            assert "hidden prompt" in (await As(app, headers).get("/versions")).text
