import time

import jwt
import pytest

from graphnest import AbstractGraphBuilder, McpRuntimeClient, ModelInitializer, current_run, tool
from graphnest.testing import TestApp
from tests.support.graphs import chain, service

JWT_SECRET = "s" * 32


class Clock:
    @tool
    async def now(self) -> str:
        """The time."""
        return "noon"


class Agent(AbstractGraphBuilder):
    version = "1.0.0"

    def __init__(self, models: ModelInitializer, tools: McpRuntimeClient):
        self.models, self.tools = models, tools

    async def build_graph(self):
        async def think(state):
            current_run().note("thinking", ["debug"])
            return {"messages": [await (await self.models.initialize_chat_model()).ainvoke(state["messages"])]}

        async def act(state):
            if state["messages"][-2].content == "fail":
                raise ValueError("no luck")
            assert (await self.tools.execute_tool("now", {})).success

        return chain(think, act)


@pytest.fixture
def new_app(model_server):
    """A service that asks a priced model, and then calls a tool or, on the message `fail`, fails."""

    def new(env=None, **options):
        models = model_server.catalog(price={"call": 0.25})
        config = {"models": models, "test": {"settings": {"available_tools": ["*"]}}}
        env = {"GRAPHNEST_API_KEYS": "k" * 32, "GRAPHNEST_JWT_SECRET": JWT_SECRET, **(env or {})}
        return TestApp(service(Agent, providers=[Clock]), config=config, env=env, **options)

    return new


@pytest.fixture
async def app(new_app):
    async with new_app() as started:
        yield started


@pytest.fixture
def end_user():
    token = jwt.encode({"sub": "ann", "exp": time.time() + 600}, JWT_SECRET)
    return {"Authorization": f"Bearer {token}"}
