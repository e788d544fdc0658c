"""A run that ends while its tools run. The scripted provider refuses a call that has no result, as real ones do."""

import pytest

from tests.resilience.cues import noted, notes, release
from tests.support.calls import cancel, ended, say, start
from tests.support.model_server import Reply, ToolCall

pytestmark = pytest.mark.parametrize(
    ("database_url", "version"),
    [("mongodb", "1.0"), ("sqlite", "1.1")],
    ids=["ToolNode-mongodb", "create_agent-sqlite"],
    indirect=["database_url"],
)


@pytest.fixture(autouse=True)
def _calls_both_tools(model_server):
    model_server.write_catalog()
    model_server.script(Reply(tool_calls=[ToolCall("slow", id="s"), ToolCall("quick", id="q")]))


async def assert_usable(client, model_server):
    assert (await say(client, "hello"))["status"] == "success"
    request = model_server.requests[-1]
    assert (request.pairing_problem(), request.last_user_text) == (None, "hello")
    assert request.tool_results["q"] == "quick result"
    assert "may or may not have taken effect" in request.tool_results["s"]
    assert notes("quick") == ["x"]


async def test_after_a_cancel(replica, model_server, version):
    here, there = await replica("Agents"), await replica("Agents")
    run = await start(here.client, "go", version=version)
    await noted("slow")
    await cancel(there.client, run)
    await assert_usable(there.client, model_server)


async def test_after_a_timeout(replica, model_server, version):
    process = await replica("Agents", run_timeout_seconds=3)
    assert await ended(process.client, await start(process.client, "go", version=version)) == "timeout"
    assert notes("slow-stopped") == ["x"]
    await assert_usable(process.client, model_server)


async def test_after_a_crash_the_calls_are_made_again_but_the_model_is_not_asked_again(replica, model_server, version):
    process = await replica("Agents", lease_seconds=0.3)
    await start(process.client, "go", version=version)
    await noted("slow")
    process.kill()
    release("slow")
    await process.restart()
    await say(process.client, "hello")
    assert [request.pairing_problem() for request in model_server.requests] == [None] * 3
    assert model_server.requests[-1].tool_results == {"s": "slow result", "q": "quick result"}
    assert [request.last_user_text for request in model_server.requests] == ["go", "go", "hello"]


async def test_after_a_crash_and_a_cancel(replica, model_server, version):
    process = await replica("Agents", lease_seconds=0.3)
    run = await start(process.client, "go", version=version)
    await noted("slow")
    process.kill()
    await cancel((await replica("OnlyNewer")).client, run)
    await process.restart()
    await assert_usable(process.client, model_server)
