"""What a parent and its child know of each other: usage, budget and traces."""

import pytest
from opentelemetry import trace

from graphnest import ApprovalClient, McpRuntimeClient, current_run, reasoner, tool
from graphnest.context import OPERATOR, Parent
from graphnest.errors import NotFound
from graphnest.runs import RunRequest, Runs
from graphnest.testing import TestApp
from graphnest.testing.scripted import ScriptedModel
from tests.discovery import harness
from tests.discovery.harness import ENV, relay
from tests.support.graphs import service
from tests.support.processes import ServiceProcess
from tests.support.waiting import eventually


def spend():
    current_run().usage.add("m", 7, 3, 0.5)


class Spender:
    def __init__(self, approvals: ApprovalClient):
        self.approvals = approvals

    @tool(shared=True, idempotent=True)
    async def look(self) -> None:
        spend()

    @reasoner
    async def fail(self, ctx):
        spend()
        raise NotFound("Nothing.")

    @reasoner
    async def ask(self, ctx):
        await ctx.run.step("before", spend)
        await self.approvals.ask("Go on?")
        spend()

    @reasoner
    async def where(self, ctx):
        return hex(trace.get_current_span().get_span_context().trace_id)


@pytest.fixture
async def shop(url):
    async with harness.shop(url, providers=[Spender]) as app:
        yield app


async def trace_of(app, ids):
    return (await app.client.get(f"/threads/{ids['thread_id']}/runs/{ids['run_id']}/trace")).json()


async def test_what_tools_and_failed_children_spend_is_the_parents_too_and_the_traces_are_linked(shop, desk):
    reply = await relay(desk, ["shop__look", {}], ["shop__fail", {}])
    assert reply["usage"]["models"] == {"m@shop": {"calls": 2, "input_tokens": 14, "output_tokens": 6, "cost": 1.0}}
    (link,) = [item for item in (await trace_of(desk, reply))["timeline"] if item["kind"] == "child"]
    assert (link["service"], link["name"], link["status"], link["usage"]["cost"]) == ("shop", "fail", "error", 0.5)
    parent = {"service": "desk", "thread_id": reply["thread_id"], "run_id": reply["run_id"], "depth": 1}
    assert (await trace_of(shop, link))["parent"] == parent


async def test_a_child_that_waited_is_counted_once_and_whole(shop, desk):
    paused = await relay(desk, ["shop__ask", {}])
    (approval,) = (await shop.client.get("/approvals")).json()["approvals"]
    await shop.client.post(f"/approvals/{approval['id']}/decision", json={"decision": "approved"})

    async def resumed():
        runs = (await desk.client.get(f"/threads/{paused['thread_id']}/runs")).json()
        return [run for run in runs if run["status"] == "success" and run["run_id"] != paused["run_id"]]

    (last,) = await eventually(resumed)
    assert (paused["usage"]["total_tokens"], (await trace_of(desk, last))["usage"]["total_tokens"]) == (0, 20)


async def test_what_another_service_spent_uses_up_the_budget(url, shop):
    class Thrifty:
        def __init__(self, client: McpRuntimeClient):
            self.client = client

        @reasoner
        async def think(self, ctx):
            await self.client.execute_tool("shop__look")
            return await ctx.ai("Sum it up.")

    env, overrides = ENV | {"GRAPHNEST_RUN_MAX_TOKENS": 10}, [ScriptedModel(["Done."]).override()]
    async with TestApp(service(providers=[Thrifty]), database_url=url, env=env, overrides=overrides) as app:
        assert (await app.client.post("/reasoners/think", json={})).json()["code"] == "budget_exceeded"


@pytest.mark.parametrize(("name", "two_calls"), [("TOKENS", 20), ("COST", 1.0)])
async def test_a_child_stops_at_what_is_left_of_its_parents_budget(url, name, two_calls):
    class Talker:
        @reasoner
        async def talk(self, ctx):
            spend()
            return await ctx.ai("Go on.")

    root, model = service(name="shop", providers=[Talker]), ScriptedModel(["Done."] * 2)
    async with (
        TestApp(root, database_url=url, env=ENV, overrides=[model.override()], live=True),
        harness.desk(url, **{f"GRAPHNEST_RUN_MAX_{name}": two_calls}) as roomy,
        harness.desk(url, **{f"GRAPHNEST_RUN_MAX_{name}": type(two_calls)(two_calls / 2)}) as tight,
    ):
        assert (await relay(roomy, ["shop__talk", {}]))["output"] == ["Done."]
        assert "its caller's budget, in `desk`" in (await relay(tight, ["shop__talk", {}]))["output"][0]
    assert len(model.calls) == 1


async def test_a_repeated_call_is_the_same_one_though_its_parent_has_less_left(shop):
    async def submit(tokens_left):
        request = RunRequest(message="Hi", idempotency_key="k", parent=Parent("desk", "t", "r", 1, tokens_left))
        return await shop.get(Runs).submit(OPERATOR, request, attached=True)

    assert (await submit(20)).run.id == (await submit(10)).run.id


SPENDER = service(name="shop", providers=[Spender])


async def test_one_trace_passes_through_the_runs_of_two_processes(url, model_server):
    env = ENV | {"OTEL_EXPORTER_OTLP_ENDPOINT": model_server.root}
    headers = {"traceparent": f"00-{0xABC:032x}-{1:016x}-01"}
    async with (
        ServiceProcess("tests.discovery.test_accounts:SPENDER", database_url=url, env=env),
        ServiceProcess("tests.discovery.harness:DESK", database_url=url, env=env) as desk,
    ):
        assert (await relay(desk, ["shop__where", {}], headers=headers))["output"] == ["0xabc"]
