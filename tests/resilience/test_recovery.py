"""Replicas that crash, freeze or are replaced."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager, suppress

import httpx

from tests.resilience.cues import noted, notes, release
from tests.resilience.marks import on_one_database
from tests.support.calls import checked, ended, holds, say, send, start, state, status, texts
from tests.support.waiting import eventually

QUICK = {"lease_seconds": 0.5}


@contextmanager
def between_writes(database_url):
    """A process that is frozen inside a write to SQLite keeps the file's lock, and so stops all others."""
    if not database_url.startswith("sqlite:"):
        yield
        return
    with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"), timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


async def test_a_frozen_replica_that_wakes_after_a_takeover_changes_nothing(replica, database_url):
    frozen = await replica("Obedient", **QUICK)
    waiter = asyncio.create_task(say(frozen.client, "hold a"))
    await noted("a")
    with between_writes(database_url):
        frozen.freeze()
        await asyncio.sleep(0.05)
    other = await replica("Obedient")
    assert await noted("a", 2) == [str(frozen.pid), str(other.pid)]
    release("a")
    await say(other.client, "later")
    before = await state(other.client)
    frozen.thaw()
    reply = await waiter
    assert reply["messages"] == before["values"]["messages"][:2]
    assert await state(frozen.client) == before
    assert await texts(other.client) == ["hold a", "1: hold a", "later", "3: later"]


async def test_a_node_that_lasts_three_leases_runs_once_whether_it_awaits_or_blocks(replica):
    replicas = [await replica("Obedient", lease_seconds=1.3) for _ in range(3)]
    await asyncio.gather(say(replicas[0].client, "await 4", "a"), say(replicas[1].client, "block 4", "b"))
    assert (notes("await"), notes("block")) == (["x"], ["x"])


async def test_a_replica_whose_loop_is_stuck_for_too_long_loses_its_runs(replica):
    stuck = await replica("Obedient", stuck_seconds=0.3, **QUICK)
    run = await start(stuck.client, "hold a")
    await noted("a")
    blocker = asyncio.create_task(send(stuck.client, "block 60", "b"))
    await noted("block")
    other = await replica("OnlyNewer")
    await eventually(lambda: "lost its replica" in other.log)
    blocker.cancel()
    await eventually(lambda: _is(other.client, run, "pending"))


async def test_a_crashed_run_goes_on_from_its_last_step_but_only_where_its_version_is(replica):
    old = await replica("Obedient", **QUICK)
    run = await start(old.client, "hold a")
    behind = await start(old.client, "behind")
    await noted("a")
    old.kill()
    release("a")
    new = await replica("OnlyNewer")
    await eventually(lambda: _is(new.client, run, "pending"))
    assert (await say(new.client, "hi", "other"))["version"] == "2.0.0"
    assert await status(new.client, run) == "pending"
    await old.restart()
    assert await ended(new.client, behind) == "success"
    assert (notes("a")[1:], notes("first")) == ([str(old.pid)], ["hold a", "hi", "behind"])
    assert await texts(old.client) == ["hold a", "1: hold a", "behind", "3: behind"]


async def test_a_run_that_always_kills_its_process_fails_and_spares_its_neighbour(replica):
    process = await replica("Obedient", max_attempts=3, lease_seconds=0.3)
    innocent, poison = await start(process.client, "hold a", "innocent"), await start(process.client, "poison p")
    await asyncio.gather(noted("a"), noted("p"))
    release("p")

    async def restarted_until(condition):
        with suppress(httpx.TransportError):
            if await condition():
                return True
        if not process.running:
            process.start()
        return False

    async def innocent_is_apart():
        return "3" in notes("a-attempts") or await _is(process.client, poison, "error")

    await eventually(lambda: restarted_until(innocent_is_apart), interval=0.05)
    await asyncio.sleep(0.5)  # If the poison ran beside it now, that would be the neighbour's last attempt.
    release("a")
    await eventually(lambda: restarted_until(lambda: _is(process.client, poison, "error")), interval=0.05)
    assert notes("p-attempts") == ["1", "2", "3"]
    told = await process.client.get("/stream", params={"thread_id": "t", "run_id": poison.rpartition("/")[2]})
    assert '"code":"too_many_attempts"' in told.text
    assert await ended(process.client, innocent) == "success"
    assert (await say(process.client, "hello"))["text"] == "2: hello"


async def test_sigterm_lets_a_short_run_finish_and_hands_a_long_one_over(replica):
    leaving = await replica("Obedient", drain_seconds=2)
    short, long = (asyncio.create_task(send(leaving.client, f"hold {name}", name)) for name in ("short", "long"))
    await asyncio.gather(noted("short"), noted("long"))
    staying = await replica("Obedient")
    leaving.terminate()
    await asyncio.sleep(0.2)
    release("short")
    assert checked(await short)["text"] == "1: hold short"
    told = await long
    assert (told.status_code, told.json()["code"], told.headers["Retry-After"]) == (503, "draining", "1")
    assert await leaving.exited() == 0
    release("long")
    assert await ended(staying.client, f"/threads/long/runs/{told.json()['run_id']}") == "success"
    assert (notes("long"), sorted(notes("first"))) == (
        [str(leaving.pid), str(staying.pid)],
        ["hold long", "hold short"],
    )
    assert "lost its replica" not in staying.log


@on_one_database
async def test_sigterm_ends_the_process_even_if_a_sync_node_never_returns(replica):
    process = await replica("Synchronous", drain_seconds=0.1)
    run = await start(process.client, "stall")
    await noted("stall")
    process.terminate()
    assert await process.exited() == 0
    release("stall")
    await process.restart()
    assert await ended(process.client, run) == "success"


async def test_a_retry_with_the_same_key_is_the_same_run_on_any_replica_even_after_a_crash(replica):
    crashing, key = await replica("Obedient", **QUICK), {"Idempotency-Key": "k"}
    lost = asyncio.create_task(send(crashing.client, "hold a", None, headers=key))
    await noted("a")
    crashing.kill()
    await asyncio.wait([lost])
    assert lost.exception()
    clients = [(await replica("Obedient")).client for _ in range(2)]
    release("a")
    replies = await asyncio.gather(*(say(client, "hold a", None, headers=key) for client in clients * 2))
    assert all(reply == replies[0] for reply in replies)
    assert notes("first") == ["hold a"]

    runs = await asyncio.gather(*(start(client, "once", headers={"Idempotency-Key": "b"}) for client in clients * 2))
    assert (len(set(runs)), await ended(clients[0], runs[0])) == (1, "success")
    assert await texts(clients[1]) == ["once", "1: once"]


async def test_a_recovered_run_lacks_the_requests_secret_unless_a_provider_has_it(replica, database_url):
    process, secrets = await replica("Obedient", **QUICK), {"token": "dummy-secret-1234"}

    async def crashed(name):
        body = {"message": f"secret {name}", "thread_id": name, "secrets": secrets}
        async with process.client.stream("POST", "/stream", json=body) as response:
            await noted(name)
            assert holds(database_url, f"secret {name}")
            assert not holds(database_url, secrets["token"])
            process.kill()
        release(name)
        return response.headers["Location"]

    rejoin = await crashed("a")
    await process.restart()
    failure = (await process.client.get(rejoin)).text
    assert '"code":"secret_lost"' in failure
    assert "`token`" in failure
    rejoin = await crashed("b")
    provided = await replica("Obedient", overrides="WITH_VAULT")
    assert "event: final" in (await provided.client.get(rejoin)).text
    assert notes("token") == ["from-the-vault"]


async def _is(client, run, wanted):
    return await status(client, run) == wanted
