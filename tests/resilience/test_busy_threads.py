"""A second message, or a cancel, that reaches another replica than the run's."""

import asyncio

from tests.resilience.cues import noted, notes, release
from tests.resilience.marks import on_one_database
from tests.support.calls import cancel, checked, ended, say, send, start, state, status, texts
from tests.support.waiting import eventually


async def test_twenty_messages_at_once_over_two_replicas_each_appear_once_in_order(replica):
    clients = [(await replica("Obedient")).client for _ in range(2)]
    replies = await asyncio.gather(*(say(clients[n % 2], f"m{n}") for n in range(20)))
    replies.sort(key=lambda reply: int(reply["text"].partition(":")[0]))
    assert await texts(clients[0]) == [message["content"] for reply in replies for message in reply["messages"]]
    assert sorted(notes("first")) == sorted(f"m{n}" for n in range(20))

    await start(clients[0], "hold a", "queue")
    runs = [await start(clients[n % 2], f"m{n}", "queue") for n in range(10)]
    release("a")
    assert await ended(clients[1], runs[-1]) == "success"
    assert (await texts(clients[1], "queue"))[2::2] == [f"m{n}" for n in range(10)]


async def test_each_strategy_for_a_busy_thread_works_across_replicas(replica):
    here, there = (await replica("Obedient")).client, (await replica("Obedient")).client
    runs = {}
    for strategy in ("enqueue", "reject", "interrupt", "rollback"):
        await say(here, "hi", strategy)
        runs[strategy] = await start(here, f"hold {strategy}", strategy)
        await noted(strategy)

    refused = await send(there, "next", "reject", multitask_strategy="reject")
    assert (refused.status_code, refused.json()["code"]) == (409, "thread_busy")
    queued = await start(there, "next", "enqueue")
    assert await status(there, queued) == "pending"
    for strategy in ("interrupt", "rollback"):
        await say(there, "next", strategy, multitask_strategy=strategy)
        assert notes(f"{strategy}-stopped") == ["x"]
    assert await status(there, runs["interrupt"]) == "interrupted"
    release("enqueue")
    release("reject")
    assert [await ended(there, run) for run in (queued, runs["reject"])] == ["success", "success"]

    assert {strategy: (await texts(here, strategy))[2:] for strategy in runs} == {
        "enqueue": ["hold enqueue", "3: hold enqueue", "next", "5: next"],
        "reject": ["hold reject", "3: hold reject"],
        "interrupt": ["hold interrupt", "next", "4: next"],
        "rollback": ["next", "3: next"],
    }


async def test_cancel_through_another_replica_stops_the_node_and_tells_the_waiter(replica):
    here, there = (await replica("Obedient")).client, (await replica("Obedient")).client
    waiter = asyncio.create_task(send(here, "hold a"))
    await noted("a")
    queued = await start(there, "never")
    await cancel(there, queued)
    running = next(run for run in checked(await there.get("/threads/t/runs")) if run["status"] == "running")
    await cancel(there, f"/threads/t/runs/{running['run_id']}")
    assert ((await waiter).json()["code"], notes("a-stopped")) == ("cancelled", ["x"])
    await say(there, "hello")
    assert await texts(here) == ["hold a", "hello", "2: hello"]


async def test_a_dead_replicas_run_is_cancelled_without_running_again(replica):
    dead = await replica("Obedient", lease_seconds=1)
    await say(dead.client, "hi", "rollback")
    runs = {action: await start(dead.client, f"hold {action}", action) for action in ("interrupt", "rollback")}
    await asyncio.gather(*map(noted, runs))
    dead.kill()
    other = (await replica("OnlyNewer")).client  # It cannot run them, so it cannot take them before the cancel.
    for action, run in runs.items():
        await cancel(other, run, action)
    assert await ended(other, runs["interrupt"]) == "interrupted"
    await dead.restart()
    assert [(await say(dead.client, "hello", action))["text"] for action in runs] == ["2: hello", "3: hello"]
    assert [len(notes(action)) for action in runs] == [1, 1]


@on_one_database
async def test_stalled_sync_nodes_hold_up_no_other_run_and_store_nothing_once_stopped(replica):
    client = (await replica("Synchronous")).client
    runs = [await start(client, "stall", f"t{n}") for n in range(40)]
    await noted("stall", 40)
    await cancel(client, runs[0])
    assert (await say(client, "hello", "t0"))["text"] == "done: hello"
    before = await state(client, "t0")
    release("stall")
    await noted("stall-returned", 40)
    assert await ended(client, runs[-1]) == "success"
    assert await state(client, "t0") == before
    assert await texts(client, "t0") == ["stall", "hello", "done: hello"]


@on_one_database
async def test_a_node_that_swallows_its_cancellation_is_left_behind(replica):
    client = (await replica("Obedient")).client
    run = await start(client, "swallow a")
    await noted("a")
    await say(client, "hello", multitask_strategy="interrupt")
    release("a")
    await eventually(lambda: notes("a-returned"))
    await say(client, "again")
    assert await status(client, run) == "interrupted"
    assert await texts(client) == ["swallow a", "hello", "2: hello", "again", "4: again"]
