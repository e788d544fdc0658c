"""Big, long and odd data, from the request to the database and back."""

import json
import random
import string
import sys
from dataclasses import dataclass
from typing import Any

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from graphnest.testing import TestApp
from tests.support.calls import checked, say, send, state, stored
from tests.support.graphs import chain, service


class State(MessagesState):
    value: Any


def prose(seed, size):
    """Words that never repeat, so they compress less than real text does."""
    return "".join(random.Random(seed).choices(string.ascii_lowercase + " " * 5, k=size))


async def test_megabyte_results_and_a_17_mb_value_are_stored_and_resumed(database_url):
    def result(number):
        return random.Random(number).randbytes(500_000).hex()

    async def look_up(state):
        number = len(state["messages"]) // 3
        if number < 20:
            call = AIMessage("", tool_calls=[{"id": f"c{number}", "name": "look_up", "args": {}}])
            return {"messages": [call, ToolMessage(result(number), tool_call_id=f"c{number}")]}
        interrupt("go on?")
        whole = [message.content for message in state["messages"][2::3]] == [result(n) for n in range(20)]
        return {"messages": [AIMessage(f"{whole} {state['value'] == big}")], "value": None}

    big, root = random.Random(0).randbytes(8_900_000).hex(), service(chain(look_up, state=State))
    async with TestApp(root, database_url=database_url) as app:
        for _ in range(20):
            await say(app.client, "more")
        paused = await say(app.client, input={"value": big, "messages": ["last"]})
        assert paused["status"] == "waiting"
    async with TestApp(root, database_url=database_url) as app:
        assert (await say(app.client, resume=True))["text"] == "True True"


async def test_a_chat_of_200_turns_stores_little_more_than_its_text(database_url):
    async def answer(state):
        return {"messages": [AIMessage(prose(-len(state["messages"]) - 1000, 1000))]}

    sizes = []
    async with TestApp(service(chain(answer)), database_url=database_url) as app:
        for turn in range(1, 201):
            await say(app.client, prose(turn, 1000))
            if turn % 100 == 0:
                sizes.append(sum(map(len, stored(database_url))) / (turn * 2000))
    assert 0.5 < sizes[1] <= 1.5
    assert sizes[1] < 1.2 * sizes[0], "The second hundred turns may cost no more than the first."


@dataclass
class Basket:
    items: int


async def test_a_renamed_class_fails_by_name_and_nothing_is_saved_in_its_place(database_url, monkeypatch):
    async def fill(state):
        return {"value": Basket(state["value"].items + 1 if state.get("value") else 1)}

    root = service(chain(fill, state=State))
    async with TestApp(root, database_url=database_url) as app:
        await say(app.client, "hi")
    with monkeypatch.context() as renamed:
        renamed.delattr(sys.modules[__name__], "Basket")
        async with TestApp(root, database_url=database_url) as app:
            detail = (await send(app.client, "hi")).json()["detail"]
        assert "Basket" in detail
        assert "`value`" in detail
    async with TestApp(root, database_url=database_url) as app:
        assert (await say(app.client, "hi"))["output"] == {"value": {"items": 2}}


async def test_a_value_that_cannot_be_stored_fails_by_name_and_the_thread_goes_on(database_url):
    async def keep(state):
        return {"value": object() if state["messages"][-1].content == "bad" else 1}

    async with TestApp(service(chain(keep, state=State)), database_url=database_url) as app:
        detail = (await send(app.client, "bad")).json()["detail"]
        assert "object" in detail
        assert "`value`" in detail
        assert (await say(app.client, "good"))["output"] == {"value": 1}


ODD = [
    {"lc": 1, "type": "constructor", "id": ["builtins", "print"], "kwargs": {}},
    {"lc": 2, "type": "constructor", "id": ["builtins", "print"], "args": ["called"]},
    {"$set": {"a.b": 1}, "$oid": "x", "": None},
    "nul \0 inside",
    "lone \ud800 surrogate",
    {"\ud800": "key"},
    10**40,
]


@pytest.mark.parametrize("field", ["input", "resume", "message", "metadata", "context"])
async def test_odd_json_comes_back_as_it_was_or_gets_422(database_url, field):
    async def keep(state, runtime):
        if field == "resume":
            return {"value": interrupt("?")[0]}
        return {"value": runtime.context["odd"]} if field == "context" else {}

    async def post(path, **body):
        return await app.client.post(path, content=json.dumps(body), headers={"Content-Type": "application/json"})

    async def round_trip(thread, value):
        if field in ("metadata", "context"):
            body = {"assistant_id": "test", "input": {"value": value}, "if_not_exists": "create", field: {"odd": value}}
            return await post(f"/threads/{thread}/runs/wait", **body)
        if field == "resume":
            await say(app.client, "hi", thread)
        body = {"input": {"value": value}, "resume": [value], "message": [{"type": "odd", "value": value}]}
        return await post("/generate", thread_id=thread, **{field: body[field]})

    async with TestApp(service(chain(keep, state=State)), database_url=database_url) as app:
        for number, value in enumerate(ODD):
            response = await round_trip(f"t{number}", value)
            if response.status_code == 422 and number > 3 and field in ("metadata", "context"):
                assert field in response.text
                continue
            checked(response)
            values = (await state(app.client, f"t{number}"))["values"]
            assert (values["messages"][0]["content"][0] if field == "message" else values)["value"] == value
