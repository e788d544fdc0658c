import asyncio
import json
from functools import reduce
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.messages import AIMessage
from langgraph.prebuilt import ToolNode

from graphnest.context import current_run
from graphnest.errors import Unavailable
from graphnest.tools import (
    McpRuntimeClient,
    Toolbox,
    ToolExecutor,
    ToolResult,
    ToolsNode,
    ToolSpec,
    allow_tools,
    tool,
)
from tests.support.waiting import eventually
from tests.tools.harness import THREAD, ScriptedModel, answers, asking, graph_of, injector_for, run_with


class Desk:
    def __init__(self) -> None:
        self.ran, self.waiting, self.release = [], 0, asyncio.Event()

    @tool
    async def orders_find(self, id: int) -> str:
        self.ran.append(id)
        return f"order {id}"

    @tool
    async def orders_key(self) -> str:
        return current_run().idempotency_key

    @tool
    async def wipe(self) -> None:
        self.ran.append("wipe")

    @tool
    async def echo(self, value: object, fail: bool = False) -> object:
        if fail:
            raise RuntimeError(value)
        return value

    @tool
    async def wait(self) -> str:
        self.waiting += 1
        await self.release.wait()
        return "released"

    @tool
    async def tower(self) -> list:
        return reduce(lambda inner, _: [inner], range(600), [])

    @tool(timeout=0.01)
    async def stall(self) -> None:
        await asyncio.Event().wait()


@pytest.fixture
async def app(monkeypatch):
    monkeypatch.setenv("GRAPHNEST_TOOL_MAX_PARALLEL", "3")
    monkeypatch.setenv("GRAPHNEST_TOOL_MAX_RESULT_CHARACTERS", "500")
    async with injector_for(Desk) as injector:
        yield injector


@pytest.fixture
def client(app):
    return app.get(McpRuntimeClient)


async def offered(client, names=None):
    return [each.name for each in await client.get_tools(names)]


async def test_a_run_is_offered_what_it_asks_for_and_may_use(client):
    with run_with("orders_*", "echo", "gone"):
        assert await offered(client) == ["orders_find", "orders_key", "echo"]
        assert await offered(client, ["wipe", "echo", "gone"]) == ["echo"]
        assert await offered(client, ["*_key"]) == ["orders_key"]
        assert await offered(client, []) == []
    with run_with():
        assert await offered(client) == await offered(client, ["*"]) == []
        assert not (await client.execute_tool("echo", {"value": 1})).success


async def test_a_block_narrows_or_replaces_the_list_for_its_own_run_only(client):
    with run_with("orders_*"):
        with allow_tools(["orders_find", "wipe"]):
            assert await offered(client) == ["orders_find"]
            assert not (await client.execute_tool("orders_key")).success
        with allow_tools(["wipe"], grant=True):
            assert await offered(client) == ["wipe"]
            with run_with():
                assert not (await client.execute_tool("wipe")).success
            assert (await client.execute_tool("wipe")).success
        assert await offered(client) == ["orders_find", "orders_key"]


async def test_calls_that_were_not_offered_or_are_broken_get_errors_and_nothing_runs(app):
    message = asking(
        ("wipe", {}),
        ("orders_invented", {}),
        ("orders_*", {"id": 1}),
        ("orders_find", {"id": "seven"}),
        ("orders_find", {"id": 1, "force": True}),
        ("orders_find", {"id": 2}),
        invalid_tool_calls=[{"name": "orders_find", "args": '{"id": ', "id": "cut", "error": None}],
    )
    with run_with("orders_*") as run:
        results = await answers(app.get(ToolsNode), message)
    assert [result.tool_call_id for result in results] == [*(f"call{n}" for n in range(6)), "cut"]
    assert [result.content[:41] for result in results] == [
        "Error: The tool `wipe` is not available i",
        "Error: No tool is named `orders_invented`",
        "Error: No tool is named `orders_*`.",
        "Error: Bad arguments. `id`: Input should ",
        "Error: Bad arguments. `force`: Extra inpu",
        "order 2",
        "Error: The arguments are not a valid JSON",
    ]
    assert [result.status for result in results] == ["error"] * 5 + ["success", "error"]
    assert app.get(Desk).ran == [2]
    assert len(run.timeline) == 7


CALL = {"name": "orders_find", "args": {"id": 1}, "id": "call0", "type": "tool_call"}
HISTORY = [asking(("wipe", {})), asking(("orders_find", {"id": 1}))]


@pytest.mark.parametrize(
    "input",
    [
        HISTORY,
        {"messages": HISTORY},
        SimpleNamespace(messages=HISTORY),
        [CALL],
        {"__type": "tool_call_with_context", "tool_call": CALL, "state": {}},
    ],
)
async def test_the_node_takes_and_gives_the_shapes_that_a_stock_tool_node_does(app, client, input):
    async def both(state):
        for node in (app.get(ToolsNode), ToolNode(await client.get_tools())):
            output = await node.ainvoke(input)
            [result] = output["messages"] if isinstance(output, dict) else output
            outputs.append((type(output), result.tool_call_id, result.content))

    outputs = []
    with run_with("*"):
        await answers(both, "Go")
    assert outputs[0] == outputs[1]
    assert outputs[0][1:] == ("call0", "order 1")


async def test_a_stock_tool_node_built_once_follows_each_runs_list(app, client):
    node = ToolNode(await client.get_tools())
    with run_with("orders_find"):
        found, wiped = await answers(node, asking(("orders_find", {"id": 1}), ("wipe", {})))
    assert (found.content, wiped.status, app.get(Desk).ran) == ("order 1", "error", [1])
    with run_with("wipe"):
        await answers(node, asking(("orders_find", {"id": 2}), ("wipe", {})))
    assert app.get(Desk).ran == [1, "wipe"]


async def test_create_agent_cannot_pass_the_list_by(app, client):
    script = [asking(("orders_key", {}), ("orders_key", {}), ("wipe", {})), AIMessage("Done.")]
    agent = create_agent(ScriptedModel(messages=iter(script)), await client.get_tools())
    with run_with("orders_*"):
        _, _, first, second, wiped, answer = (await agent.ainvoke({"messages": ["Go"]}))["messages"]
    assert (first.status, second.status, wiped.status, answer.content) == ("success", "success", "error", "Done.")
    assert first.content != second.content
    assert app.get(Desk).ran == []


async def test_calls_run_together_up_to_the_limit(app):
    desk = app.get(Desk)
    with run_with("*"):
        turn = asyncio.create_task(answers(app.get(ToolsNode), asking(*[("wait", {})] * 5)))
    await eventually(lambda: desk.waiting >= 3)
    assert desk.waiting == 3
    desk.release.set()
    assert [result.content for result in await turn] == ["released"] * 5


async def test_a_slow_tool_is_stopped_and_a_cancelled_call_stays_cancelled(app, client):
    with run_with("*") as run:
        assert "did not answer" in (await client.execute_tool("stall")).error
        call = asyncio.create_task(client.execute_tool("wait"))
        await eventually(lambda: app.get(Desk).waiting)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
    assert [(item["name"], item["status"]) for item in run.timeline] == [("stall", "error"), ("wait", "cancelled")]


async def test_a_model_reads_a_cut_result_and_code_the_whole(client):
    with run_with("*"):
        result = await client.execute_tool("echo", {"value": ["x" * 1000]})
    assert result.data == ["x" * 1000]
    assert result.content == '["' + "x" * 498 + "\n[Cut: the first 500 of 1004 characters.]"


@pytest.mark.parametrize(
    ("value", "error"),
    [
        pytest.param("x" * (5 << 20), "larger than 4 MiB", id="large"),
        pytest.param(reduce(lambda inner, _: [inner], range(100), []), "nested more than 64", id="deep"),
        pytest.param(reduce(lambda inner, _: [inner], range(5000), []), "cannot be written", id="deeper"),
    ],
)
async def test_arguments_past_the_limits_are_refused(client, value, error):
    with run_with("*"):
        assert error in (await client.execute_tool("echo", {"value": value})).error


async def test_a_result_that_is_nested_too_deeply_is_an_error(client):
    with run_with("*", secrets={"crm": "dummy-secret"}):
        assert "nested more than 64" in (await client.execute_tool("tower")).error


async def test_unusual_data_comes_back_as_it_went(client):
    value = {"$where": "\0", "a.b": "\ud800", "big": 10**30, "lc": 1}
    with run_with("*"):
        assert (await client.execute_tool("echo", {"value": value})).data == value


async def test_secrets_reach_no_result_event_or_log(client, caplog):
    with run_with("*", secrets={"crm": "dummy-secret"}) as run:
        nested = await client.execute_tool("echo", {"value": {"dummy-secret": ["a dummy-secret"]}})
        at_the_cut = await client.execute_tool("echo", {"value": "x" * 494 + "dummy-secret"})
        failed = await client.execute_tool("echo", {"value": "dummy-secret", "fail": True})
    assert nested.data == {"[secret]": ["a [secret]"]}
    assert "RuntimeError: [secret]" in caplog.text
    assert "dummy" not in repr([at_the_cut, failed, run.events.since(0), run.timeline, caplog.text])


async def test_a_direct_call_publishes_events_and_a_node_fires_callbacks_instead(app, client):
    class Ends(AsyncCallbackHandler):
        async def on_tool_end(self, output, **kwargs):
            ended.append(output.content)

    ended = []
    with run_with("*") as run:
        await client.execute_tool("orders_find", {"id": 1}, call_id="c")
        state = {"messages": [asking(("orders_find", {"id": 2}))]}
        await graph_of(app.get(ToolsNode).execute).ainvoke(state, {**THREAD, "callbacks": [Ends()]})
    assert [(event.kind, json.loads(event.data)) for event in run.events.since(0)[1]] == [
        ("tool", {"name": "orders_find", "call_id": "c", "status": "started", "args": {"id": 1}}),
        ("tool", {"name": "orders_find", "call_id": "c", "status": "success", "result": "order 1"}),
    ]
    assert ended == ["order 2"]
    assert [(item["node"], item["agent_id"]) for item in run.timeline] == [("", "desk"), ("tools", "desk")]


async def test_a_callers_key_reaches_the_tool(app):
    with run_with("*") as run:
        assert (await app.get(ToolExecutor).execute("orders_key", {}, key="theirs")).data == "theirs"
        assert run.idempotency_key != "theirs"


class Elsewhere:
    label = "the service `other`"
    down = False

    async def list_tools(self):
        if self.down:
            raise Unavailable("The service `other` is down.")
        schema = {"type": "object", "required": ["n"]}
        return {name: ToolSpec(name=name, description="", schema=schema) for name in ("double", "wipe")}

    async def call_tool(self, call):
        return ToolResult(True, call.arguments["n"] * 2)


async def test_an_added_source_is_checked_like_the_others_and_cannot_take_a_name(app, client):
    app.get(Toolbox).add_source(source := Elsewhere())
    with run_with("*"):
        assert (await client.execute_tool("double", {"n": 2})).data == 4
        assert "'n' is a required property" in (await client.execute_tool("double")).error
        await client.execute_tool("wipe")
        assert app.get(Desk).ran == ["wipe"]
        clash = (await app.health())["tool_names"]
        assert (clash.ok, clash.critical) == (False, False)
        assert "`wipe` of the service `other` is already taken by a local tool" in clash.detail
        source.down = True
        assert (await client.execute_tool("double")).error == "No tool is named `double`. The service `other` is down."
