"""Models under the real run engine."""

import json

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from graphnest import AbstractGraphBuilder, ModelInitializer, UniversalGraphModule, module
from graphnest.testing import TestApp
from tests.models.harness import VENDORS
from tests.support.model_server import HttpError, Reply


class Drafter(AbstractGraphBuilder):
    version = "1.0.0"

    def __init__(self, models: ModelInitializer) -> None:
        self.models = models

    async def draft(self, state):
        draft = await (await self.models.initialize_chat_model()).ainvoke(state["messages"])
        if state["messages"][-1].text == "Ask me first.":
            interrupt(draft.text)
        return {"messages": [draft]}

    async def build_graph(self):
        return StateGraph(MessagesState).add_node("draft", self.draft).add_edge(START, "draft")


@module(imports=[UniversalGraphModule.for_root(name="drafter", builders=[Drafter])])
class DrafterModule: ...


@pytest.mark.parametrize("vendor", VENDORS)
async def test_a_stream_has_each_token_once_and_the_usage(model_server, vendor):
    model_server.script(Reply("One two three.", usage=(7, 3)))
    async with TestApp(DrafterModule, config={"models": model_server.catalog(vendor)}) as app:
        response = await app.client.post("/stream", json={"message": "Count."})
    *tokens, final = (json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:"))
    assert "".join(token["text"] for token in tokens) == final["text"] == "One two three."
    assert final["usage"]["total_tokens"] == 10


async def test_a_resumed_node_keeps_the_answer_that_was_shown(model_server):
    model_server.script("The first draft.", "Another draft.")
    async with TestApp(DrafterModule, config={"models": model_server.catalog()}) as app:
        paused = await app.generate("Ask me first.")
        done = await app.generate(thread_id=paused["thread_id"], resume={paused["interrupts"][0]["id"]: "yes"})
    assert (done["text"], len(model_server.requests)) == ("The first draft.", 1)


async def test_a_providers_refusal_reaches_the_caller_with_its_wait(model_server):
    model_server.script(HttpError(429, headers={"Retry-After": "900"}))
    async with TestApp(DrafterModule, config={"models": model_server.catalog()}) as app:
        response = await app.client.post("/generate", json={"message": "Hi"})
    assert (response.status_code, response.headers["Retry-After"]) == (429, "900")
