import asyncio

import pytest
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt

from graphnest.context import current_run
from graphnest.di import Provider
from graphnest.errors import Conflict
from graphnest.tools import Gate, McpRuntimeClient, ToolResult, ToolsNode, tool
from tests.support.waiting import eventually
from tests.tools.harness import THREAD, Disk, asking, graph_of, injector_for, run_with


class Bank:
    def __init__(self) -> None:
        self.keys, self.hang, self.asked, self.disk = [], False, asyncio.Event(), Disk()

    @tool
    async def pay(self, amount: int) -> dict:
        return await self._work(amount)

    @tool(needs_approval=True)
    async def refund(self, amount: int) -> dict:
        return await self._work(amount)

    @tool(needs_approval=True, idempotent=True)
    async def freeze(self, amount: int) -> dict:
        return await self._work(amount)

    @tool
    async def slow(self) -> dict:
        await self.asked.wait()
        for _ in range(200):
            await asyncio.sleep(0)
        return await self._work(0)

    @tool
    async def ask(self) -> str:
        self.asked.set()
        return interrupt("Sure?")

    @tool(needs_approval=True)
    async def ask_after_approval(self) -> str:
        return interrupt("Sure?")

    @tool
    async def reserve(self, seat: int) -> int:
        held = await current_run().step("hold", lambda: seat)
        if seat == 2:
            interrupt("Sure?")
        return held

    async def _work(self, amount):
        self.keys.append(current_run().idempotency_key)
        if self.hang:
            await asyncio.Event().wait()
        if amount < 0:
            raise Conflict("Declined.")
        return {"amount": amount, "commits": self.disk.commits}


async def small_amounts(spec, arguments, entry):
    return None if arguments.get("amount", 0) < 100 else ToolResult.failure("Rejected.")


@pytest.fixture
async def app():
    async with injector_for(Bank, overrides=[Provider(Gate, use_value=small_amounts)]) as injector:
        yield injector


@pytest.fixture
def bank(app):
    return app.get(Bank)


@pytest.fixture
def call(app):
    return lambda name, amount: app.get(McpRuntimeClient).execute_tool(name, {"amount": amount})


async def crash_during(bank, work):
    bank.hang, before = True, len(bank.keys)
    task = asyncio.create_task(work)
    await eventually(lambda: len(bank.keys) > before)
    task.cancel()
    await asyncio.wait([task])
    bank.hang = False


async def test_the_run_is_committed_before_a_tool_runs(bank, call):
    with run_with("*", disk=bank.disk):
        assert (await call("pay", 1)).data["commits"] == 1


async def test_no_tool_runs_for_a_run_that_lost_its_thread(bank, call):
    async def taken_over():
        raise Conflict("Taken over.")

    bank.disk.commit = taken_over
    with run_with("*", disk=bank.disk), pytest.raises(Conflict):
        await call("pay", 1)
    assert bank.keys == []


async def test_after_a_crash_results_are_replayed_and_the_open_call_keeps_its_key(bank, call):
    with run_with("*", disk=bank.disk):
        first, second = await call("pay", 5), await call("pay", 5)
        await crash_during(bank, call("pay", 7))
    with run_with("*", disk=bank.disk) as run:
        assert (await call("pay", 7)).success
        assert [await call("pay", 5), await call("pay", 5)] == [first, second]
    assert len(bank.keys) == 4
    assert len(set(bank.keys)) == 3
    assert bank.keys[2] == bank.keys[3]
    assert len(run.timeline) == 1


@pytest.mark.parametrize("stock", [False, True])
async def test_a_pause_waits_for_the_other_calls_so_that_they_run_once(app, bank, stock):
    graph = graph_of(ToolNode(await app.get(McpRuntimeClient).get_tools()) if stock else app.get(ToolsNode))
    with run_with("*", disk=bank.disk) as run:
        paused = await graph.ainvoke({"messages": [asking(("ask", {}), ("slow", {}))]}, THREAD)
        assert (paused["__interrupt__"][0].value, len(bank.keys)) == ("Sure?", 1)
        await run.commit()
    with run_with("*", disk=bank.disk):
        _, asked, slow = (await graph.ainvoke(Command(resume="Yes."), THREAD))["messages"]
    assert (asked.content, slow.status, len(bank.keys)) == ("Yes.", "success", 1)
    assert [item["status"] for item in run.timeline] == ["waiting", "success"]


async def test_a_nodes_retry_repeats_only_the_failed_calls_that_needed_no_approval(bank, call):
    async def node(state):
        results = [await call("pay", 1), await call("refund", -1), await call("pay", -1)]
        await current_run().commit()
        raise ConnectionError(results[-1].error)

    graph = graph_of(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False, max_attempts=2))
    with run_with("*", disk=bank.disk), pytest.raises(ConnectionError, match="Declined"):
        await graph.ainvoke({"messages": []}, THREAD)
    assert bank.keys[2:] == [bank.keys[2]] * 2


async def test_a_step_inside_a_tool_is_replayed_to_its_own_call(app, bank):
    graph = graph_of(app.get(ToolsNode))
    with run_with("*", disk=bank.disk) as run:
        await graph.ainvoke({"messages": [asking(("reserve", {"seat": 1}), ("reserve", {"seat": 2}))]}, THREAD)
        await run.commit()
    with run_with("*", disk=bank.disk):
        _, first, second = (await graph.ainvoke(Command(resume="Yes."), THREAD))["messages"]
    assert (first.content, second.content) == ("1", "2")


async def test_without_a_gate_a_call_that_needs_approval_is_refused():
    async with injector_for(Bank) as injector:
        with run_with("*"):
            result = await injector.get(McpRuntimeClient).execute_tool("refund", {"amount": 1})
        assert "needs approval" in result.error
        assert injector.get(Bank).keys == []


async def test_the_gate_decides_only_valid_calls_that_need_it(bank, call):
    with run_with("*"):
        assert (await call("refund", 500)).error == "Rejected."
        assert "Bad arguments" in (await call("refund", "lots")).error
        assert bank.keys == []
        assert (await call("refund", 5)).success
        assert (await call("pay", 500)).success


@pytest.mark.parametrize(("name", "sent"), [("refund", 1), ("freeze", 2)])
async def test_after_a_crash_an_approved_call_is_sent_again_only_if_idempotent(bank, call, name, sent):
    with run_with("*", disk=bank.disk):
        await crash_during(bank, call(name, 5))
    with run_with("*", disk=bank.disk):
        result = await call(name, 5)
    assert len(bank.keys) == sent
    assert result.success if sent == 2 else "Check whether it took effect" in result.error


async def test_an_approved_tool_that_pauses_is_not_taken_for_a_crash(app, bank):
    graph = graph_of(app.get(ToolsNode))
    with run_with("*", disk=bank.disk) as run:
        await graph.ainvoke({"messages": [asking(("ask_after_approval", {}))]}, THREAD)
        await run.commit()
    with run_with("*", disk=bank.disk):
        assert (await graph.ainvoke(Command(resume="Yes."), THREAD))["messages"][-1].content == "Yes."
