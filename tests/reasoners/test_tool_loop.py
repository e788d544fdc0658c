import asyncio

import pytest
from langgraph.types import interrupt

from graphnest import AbstractGraphBuilder, Caller, current_run, tool
from graphnest.context import OPERATOR
from graphnest.reasoners import Reasoners, ToolLoop, reasoner
from graphnest.runs import Runs
from graphnest.testing import TestApp
from graphnest.testing.scripted import ScriptedModel, tool_call
from tests.support.graphs import chain, service
from tests.support.model_server import Reply, ToolCall, call
from tests.support.waiting import eventually


class Weather:
    def __init__(self):
        self.ran, self.release = [], asyncio.Event()

    @tool(tags=["weather"])
    async def forecast(self, city: str) -> str:
        """Tomorrow's rain or sun."""
        self.ran.append(city)
        await asyncio.sleep(0.01)
        return f"Sunny in {city} for {current_run().caller.user_id}."

    @tool
    async def hold(self) -> str:
        self.ran.append("hold")
        await self.release.wait()
        return "Held."


class Asker:
    @reasoner
    async def ask(self, ctx):
        config = ctx.input.get("tools", "discover")
        text, trace = await ctx.ai_with_tools("Go.", tools=config, **ctx.input.get("limits", {}))
        if ctx.input.get("pause"):
            interrupt(trace)
        return {"text": text, "trace": trace}


class Agent(AbstractGraphBuilder):
    version = "1.0.0"

    def __init__(self, loop: ToolLoop):
        self.loop = loop

    async def build_graph(self):
        async def act(state):
            return {"messages": (await self.loop.run(state["messages"], max_tool_calls=2)).messages}

        return chain(act)


ROOT = service(Agent, providers=[Weather, Asker])
OSLO = tool_call("forecast", city="Oslo")


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
async def app(model):
    async with TestApp(ROOT, overrides=[model.override()]) as app:
        yield app


async def ask(app, **input):
    return (await app.get(Reasoners).call(OPERATOR, "ask", input)).output


async def test_the_trace_has_every_call_and_a_tool_that_was_filtered_out_does_not_run(app, model):
    model.add([OSLO, tool_call("hold")], tool_call("forecast"), "Sunny.")
    output = await ask(app, tools={"tags": ["weather"], "agent_ids": ["test"]})
    trace = output["trace"]
    assert (output["text"], trace["stop_reason"], trace["total_turns"], trace["total_tool_calls"]) == (
        "Sunny.",
        "answer",
        3,
        3,
    )
    assert [(each["turn"], each["error"] is None) for each in trace["calls"]] == [(1, True), (1, False), (2, False)]
    assert trace["calls"][0]["latency_ms"] >= 5
    assert (model.calls[0].tools, app.get(Weather).ran) == (["forecast"], ["Oslo"])


@pytest.mark.parametrize(
    ("limits", "turns", "calls", "reason"),
    [
        ({}, [OSLO] * 10, 10, "max_turns"),
        ({}, [[OSLO] * 13] * 2, 25, "max_tool_calls"),
        ({"max_turns": 1}, [OSLO], 1, "max_turns"),
    ],
)
async def test_at_a_limit_the_model_answers_without_tools(app, model, limits, turns, calls, reason):
    model.add(*turns, "Enough.")
    output = await ask(app, limits=limits)
    assert (output["text"], output["trace"]["stop_reason"], len(app.get(Weather).ran)) == ("Enough.", reason, calls)
    assert (model.calls[-2].tools, model.calls[-1].tools) == (["forecast", "hold"], [])


async def test_a_thousand_discovered_tools_are_searched_and_only_the_found_ones_can_be_called(model, tmp_path):
    def numbered(number):
        async def method(self) -> int:
            return number

        return tool(name=f"report_{number}", shared=True)(method)

    many = type("Many", (), {f"method{number}": numbered(number) for number in range(1000)})
    url, report = f"sqlite:///{tmp_path}/shared.db", tool_call("books__report_512")
    model.add(report, tool_call("find_tools", query="the report number 512"), report, "It is 512.")
    books = TestApp(service(name="books", providers=[many]), database_url=url, live=True)
    async with books, TestApp(ROOT, database_url=url, overrides=[model.override()]) as app:
        calls = (await ask(app))["trace"]["calls"]
        refused = await app.client.post("/reasoners/ask", json={"input": {"tools": {"schema_hydration": "eager"}}})
    assert (model.calls[1].tools, model.calls[2].tools[:2]) == (["find_tools"], ["find_tools", "books__report_512"])
    assert (len(model.calls[2].tools), calls[0]["result"], calls[2]["result"]) == (9, None, 512)
    assert "1002 tools match" in refused.json()["detail"]


async def test_after_a_wait_the_loop_replays_whole_although_the_tools_have_changed(app, model):
    model.add(OSLO, "Sunny.")
    reasoners = app.get(Reasoners)
    paused = await reasoners.call(OPERATOR, "ask", {"pause": True})
    fewer = {"available_tools": ["forecast"]}
    done = await reasoners.call(OPERATOR, "ask", thread_id=paused.thread_id, resume="go", settings=fewer)
    assert done.output["trace"] == paused.interrupts[0]["value"]
    assert (len(model.calls), app.get(Weather).ran) == (2, ["Oslo"])


async def test_overlapping_users_keep_their_own_tools_and_results(app, model):
    def reply(messages):
        return messages[-1].content if messages[-1].type == "tool" else OSLO

    model.add(*[reply] * 20)

    async def text(name, tools):
        caller = Caller(name, trusted=True)
        return (await app.get(Reasoners).call(caller, "ask", settings={"available_tools": tools})).output["text"]

    texts = await asyncio.gather(*(text(*each) for each in [("ann", ["forecast"]), ("bob", ["hold"])] * 5))
    assert texts == ["Sunny in Oslo for ann.", "Error: The tool `forecast` is not available in this run."] * 5


async def test_a_reasoner_that_moves_to_another_replica_keeps_the_results_that_were_known(tmp_path, model):
    options = {"overrides": [model.override()], "database_url": f"sqlite:///{tmp_path}/shared.db"}
    model.add(OSLO, tool_call("hold"), "Done.")
    async with TestApp(ROOT, **options) as first:
        reasoners = first.get(Reasoners)
        ticket = await reasoners.submit(OPERATOR, reasoners.request(OPERATOR, "ask"))
        await eventually(lambda: "hold" in first.get(Weather).ran)
    async with TestApp(ROOT, **options) as second:
        second.get(Weather).release.set()
        outcome = await second.get(Runs).wait(await second.get(Runs).join(ticket.key, ticket.run.id))
        assert second.get(Weather).ran == ["hold"]
    assert [each["result"] for each in outcome.output["trace"]["calls"]] == ["Sunny in Oslo for .", "Held."]


async def test_the_provider_sees_a_result_for_every_call_of_a_node_at_a_limit_and_after_a_cancel(model_server):
    many = [call("forecast", city="Oslo"), ToolCall("forecast", '{"city": '), call("forecast", city="Rome")]
    model_server.script(Reply(tool_calls=many), call("hold"), call("hold"))
    turn = {"thread_id": "t", "settings": {"available_tools": ["*"]}}
    async with TestApp(ROOT, config={"models": model_server.catalog()}) as app:
        await app.generate("Weather?", **turn)
        held = asyncio.create_task(app.client.post("/generate", json={"message": "Hold.", **turn}))
        await eventually(lambda: "hold" in app.get(Weather).ran)
        assert (await app.generate("Hello", thread_id="t", multitask_strategy="interrupt"))["text"] == "Hello"
        assert (await held).json()["code"] == "cancelled"
    assert [request.pairing_problem() for request in model_server.requests] == [None] * 4
    assert (len(model_server.requests[-1].tool_results), model_server.requests[-1].tool_names) == (3, [])
