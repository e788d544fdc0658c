import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState
from langgraph.types import interrupt
from pydantic import BaseModel

from graphnest import current_run
from graphnest.testing import TestApp
from tests.support.graphs import Chat, chain, echo, service, streamed
from tests.support.model_server import Gate, Reply


@pytest.fixture(params=["sqlite", "mongodb", "stock-saver"])
def deployment(request, tmp_path):
    """TestApp's arguments for each database, and for the stock saver in place of ours."""
    if request.param == "sqlite":
        return {"database_url": f"sqlite:///{tmp_path}/test.db"}
    env = {"GRAPHNEST_CHECKPOINTER": "mongodb-saver"} if request.param == "stock-saver" else {}
    return {"database_url": request.getfixturevalue("mongo_url"), "env": env}


async def test_a_streamed_conversation_goes_on_after_a_restart(deployment, model_server):
    model_server.script("one two three", "second")
    deployment["config"] = {"models": model_server.catalog()}
    async with TestApp(service(Chat), **deployment) as app:
        events = await streamed(app.client, message="hi", thread_id="t")
    assert "".join(data["text"] for event, data in events if event == "token") == "one two three"
    assert events[0][1]["node"] == "generate"
    assert events[-1][0] == "final"
    assert events[-1][1]["usage"]["output_tokens"] > 0

    async with TestApp(service(Chat), **deployment) as app:
        reply = await app.generate("again", thread_id="t")
    assert [message["content"] for message in reply["messages"]] == ["again", "second"]
    assert [message["content"] for message in model_server.requests[-1].messages] == ["hi", "one two three", "again"]


async def test_a_resumed_node_replays_its_steps_and_asks_twice(deployment):
    calls = []

    async def ask(state):
        plan = await current_run().step("plan", lambda: calls.append(1) or f"plan {len(calls)}")
        first, second = interrupt({"plan": plan}), interrupt("sure?")
        return {"messages": [AIMessage(f"{plan} {first} {second} {current_run().execution_id}")]}

    async with TestApp(service(chain(ask)), **deployment) as app:
        paused = await app.generate("go", thread_id="t")
        assert (paused["status"], paused["interrupts"][0]["value"]) == ("waiting", {"plan": "plan 1"})
    async with TestApp(service(chain(ask)), **deployment) as app:
        answer = {paused["interrupts"][0]["id"]: False}
        assert (await app.generate(resume=answer, thread_id="t"))["interrupts"][0]["value"] == "sure?"
        again = await app.client.post("/generate", json={"resume": answer, "thread_id": "t"})
        assert (again.status_code, again.json()["code"]) == (409, "not_waiting")
        assert (await app.generate(resume="yes", thread_id="t"))["text"] == f"plan 1 False yes {paused['run_id']}"


async def test_concurrent_messages_on_one_thread_each_appear_once(deployment):
    async def count(state):
        await asyncio.sleep(0.002)
        return {"messages": [AIMessage(str(len(state["messages"])))]}

    async with TestApp(service(chain(count)), **deployment) as app:
        replies = await asyncio.gather(*(app.generate(f"m{n}", thread_id="t") for n in range(10)))
    assert sorted(int(reply["text"]) for reply in replies) == list(range(1, 20, 2))
    assert [reply["messages"][0]["content"] for reply in replies] == [f"m{n}" for n in range(10)]


async def test_a_repeated_key_gives_the_same_reply_and_one_run(deployment):
    async with TestApp(service(chain(echo)), **deployment) as app:

        def send(message):
            return app.client.post("/generate", json={"message": message}, headers={"Idempotency-Key": "k"})

        replies = [*await asyncio.gather(send("a"), send("a")), await send("a")]
        assert replies[0].json()["text"] == "echo: a"
        assert replies[0].json() == replies[1].json() == replies[2].json()
        assert (await send("b")).json()["code"] == "idempotency_mismatch"


async def test_an_interrupted_answer_keeps_its_partial_text(deployment, model_server):
    model_server.script(Reply("one two three four", gate=Gate(after=2)), "next")
    async with (
        TestApp(service(Chat), config={"models": model_server.catalog()}, live=True, **deployment) as app,
        app.client.stream("POST", "/stream", json={"message": "hi", "thread_id": "t"}) as first,
    ):
        lines = first.aiter_lines()
        while "two" not in await anext(lines):
            pass
        reply = await app.generate("stop", thread_id="t", multitask_strategy="interrupt")
        assert '"code":"cancelled"' in "".join([line async for line in lines])
    assert [message["content"] for message in reply["messages"]] == ["stop", "next"]
    assert [message["content"].strip() for message in model_server.requests[-1].messages] == ["hi", "one two", "stop"]


async def test_a_failed_turn_leaves_the_thread_usable(deployment):
    class State(MessagesState):
        totals: Annotated[list, operator.add]

    async def add(state):
        return {"totals": "not a list" if state["messages"][-1].content == "bad" else [1]}

    async with TestApp(service(chain(add, state=State)), **deployment) as app:
        failed = await app.client.post("/generate", json={"message": "bad", "thread_id": "t"})
        assert (failed.status_code, failed.json()["type"]) == (500, "TypeError")
        assert (await app.generate("good", thread_id="t"))["output"] == {"totals": [1]}


class Order(BaseModel):
    quantity: int = 0
    note: str = ""


async def test_input_that_the_state_refuses_is_not_kept():
    async def double(state):
        return {"quantity": state.quantity * 2}

    async with TestApp(service(chain(double, state=Order))) as app:
        await app.generate(input={"quantity": 2}, thread_id="t")
        refused = await app.client.post("/generate", json={"input": {"quantity": "many"}, "thread_id": "t"})
        assert (refused.status_code, "`quantity`" in refused.json()["detail"]) == (422, True)
        assert (await app.generate(input={"note": "n"}, thread_id="t"))["output"] == {"quantity": 8, "note": "n"}


async def test_the_functional_api_runs_unchanged():
    @task
    async def square(number):
        return number * number

    @entrypoint()
    async def workflow(numbers):
        return {"sum": sum(await asyncio.gather(*map(square, numbers))), "ok": interrupt("ok?")}

    async with TestApp(service(workflow)) as app:
        assert (await app.generate(input=[2, 3], thread_id="t"))["status"] == "waiting"
        assert (await app.generate(resume=True, thread_id="t"))["output"] == {"sum": 13, "ok": True}


async def test_output_holds_only_the_declared_keys():
    class State(TypedDict):
        question: str
        scratch: str
        answer: str

    class Output(TypedDict):
        answer: str

    async def think(state: State):
        return {"scratch": "private", "answer": state["question"].upper()}

    async with TestApp(service(chain(think, state=State, output_schema=Output))) as app:
        assert (await app.generate(input={"question": "why"}))["output"] == {"answer": "WHY"}
        refused = await app.client.post("/generate", json={"message": "hi"})
        assert (refused.status_code, "`input`" in refused.json()["detail"]) == (422, True)
