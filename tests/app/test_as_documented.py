"""A service as a user declares it, with postponed annotations, under servers that are not graphnest's own."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass
from typing import Annotated, Any

import httpx
import uvicorn
from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from pydantic import BaseModel
from starlette.testclient import TestClient

from graphnest import (
    CHECKPOINTER,
    AbstractGraphBuilder,
    Caller,
    GraphService,
    GraphSettings,
    Inject,
    McpRuntimeClient,
    ModelInitializer,
    UniversalGraphModule,
    controller,
    create_app,
    current_run,
    get,
    injectable,
    module,
    post,
)
from graphnest.testing import ScriptedModel, TestApp
from tests.support.ports import free_port
from tests.support.waiting import eventually


@injectable
class GenerateNode:
    def __init__(self, models: ModelInitializer, tools: McpRuntimeClient) -> None:
        self.models, self.tools = models, tools

    async def execute(self, state: MessagesState, config: RunnableConfig) -> dict[str, Any]:
        settings = current_run().settings_as(GraphSettings)
        assert config["configurable"]["graph_settings"] is not None
        model = await self.models.initialize_chat_model(model_id=settings.model_settings.model_id)
        model = model.bind_tools(await self.tools.get_tools(settings.available_tools))
        return {"messages": [await model.ainvoke(state["messages"], config)]}


class SupportV1(AbstractGraphBuilder[GraphSettings]):
    version = "1.0.0"

    def __init__(self, generate: GenerateNode) -> None:
        self.generate = generate

    async def build_graph(self) -> StateGraph:
        return StateGraph(MessagesState).add_node("generate", self.generate.execute).add_edge(START, "generate")


@dataclass
class Context:
    closing: str = "Bye."


class State(MessagesState):
    data: Any


def sign(state: State, runtime: Runtime[Context]) -> dict[str, Any]:
    return {"messages": [("ai", f"{state['messages'][-1].text} {runtime.context.closing}")]}


class SupportV2(AbstractGraphBuilder):
    version = "2.0.0"

    def __init__(self, models: ModelInitializer, saver: Annotated[BaseCheckpointSaver, Inject(CHECKPOINTER)]) -> None:
        self.models, self.saver = models, saver

    async def build_graph(self):
        graph = StateGraph(State, context_schema=Context)
        graph.add_sequence([("agent", create_agent(await self.models.initialize_chat_model())), sign])
        return graph.add_edge(START, "agent").compile(checkpointer=self.saver)


class Question(BaseModel):
    text: str


@controller("/shop")
class Shop:
    def __init__(self, graphs: GraphService) -> None:
        self.graphs = graphs

    @post("/{order}/ask")
    async def ask(self, order: int, question: Question, caller: Caller) -> dict[str, str]:
        reply = await self.graphs.generate(caller, message=question.text, thread_id=f"order-{order}", version="1")
        return {"answer": reply.text}

    @post("/{order}/repeat")
    def repeat(self, order: int, question: Question, caller: Caller) -> Question:
        return Question(text=f"{caller.user_id} {order} {question.text}")

    @get("/hours", public=True)
    def hours(self, day: str = "monday") -> list[str]:
        return [day]


@module(
    imports=[UniversalGraphModule.for_root(name="support", builders=[SupportV1, SupportV2], default="2.0.0")],
    providers=[GenerateNode],
    controllers=[Shop],
)
class SupportModule: ...


def counting():
    return [ScriptedModel([lambda messages: f"{len(messages)} seen"] * 9).override()]


def test_starlettes_client_reaches_graphs_and_controllers(monkeypatch):
    monkeypatch.setenv("GRAPHNEST_API_KEYS", key := "dummy-" * 6)
    headers, question = {"X-API-Key": key, "X-User-Id": "ada"}, {"text": "hi"}

    with TestClient(create_app(SupportModule, overrides=counting()), headers=headers) as client:
        body = {"message": "hi", "thread_id": "v1", "version": "1", "settings": {"systemPrompt": "Be brief."}}
        assert client.post("/generate", json=body).json()["text"] == "1 seen"
        assert '"3 seen"' in client.post("/stream", json=body).text.partition("event: final")[2]
        client.post("/threads", json={"thread_id": "v2"})
        run = {"assistant_id": "support", "input": {"messages": ["hi"]}, "context": {"closing": "Ciao."}}
        for answer in ("1 seen Ciao.", "4 seen Ciao."):
            assert client.post("/threads/v2/runs/wait", json=run).json()["messages"][-1]["content"] == answer
        assert client.post("/shop/7/ask", json=question).json() == {"answer": "1 seen"}
        assert client.post("/shop/7/repeat", json=question).json() == {"text": "ada 7 hi"}
        assert client.post("/shop/x/repeat", json=question).json()["detail"].startswith("`order`:")
        assert client.get("/shop/hours?day=friday", headers={"X-API-Key": ""}).json() == ["friday"]
        assert "/shop/{order}/ask" in client.get("/openapi.json").json()["paths"]


def test_one_application_can_be_started_twice():
    app = create_app(SupportModule, overrides=counting())

    for answer in ("1 seen", "3 seen"):
        with TestClient(app, base_url="http://localhost", client=("127.0.0.1", 1)) as client:
            assert client.post("/shop/7/ask", json={"text": "hi"}).json() == {"answer": answer}


def test_an_application_whose_lifespan_has_not_run_says_so():
    reply = TestClient(create_app(SupportModule)).get("/health")

    assert reply.status_code == 503
    assert "lifespan" in reply.json()["detail"]


async def test_plain_uvicorn_starts_serves_and_stops_it():
    app, port = create_app(SupportModule, overrides=counting()), free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, ws="none"))
    serving = asyncio.create_task(server.serve())
    try:
        await eventually(lambda: server.started)
        async with httpx.AsyncClient(verify=False, trust_env=False) as client:
            reply = await client.post(f"http://127.0.0.1:{port}/generate", json={"message": "hi", "version": "1"})
    finally:
        server.should_exit = True
        await serving

    assert reply.json()["text"] == "1 seen"


def nested(depth):
    return "[" * depth + "]" * depth


async def test_a_body_that_cannot_be_read_or_stored_is_refused_with_the_cause():
    cases = {
        f'{{"input": {{"data": {nested(150)}}}}}': "nested more than 100 levels",
        f'{{"input": {{"data": {nested(100_000)}}}}}': "nested too deeply",
        f'{{"input": {{"data": {"9" * 5000}}}}}': "too many digits",
        b'{"message": "\xff"}': "not UTF-8",
    }

    async with TestApp(SupportModule, overrides=counting()) as app:
        for body, cause in cases.items():
            reply = await app.client.post("/generate", content=body, headers={"Content-Type": "application/json"})
            assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)
        deep = {"messages": ["hi"], "data": json.loads(nested(90))}
        body = {"assistant_id": "support", "input": deep, "context": {"closing": ""}}
        assert (await app.client.post("/runs/wait", json=body)).json()["data"] == deep["data"]
