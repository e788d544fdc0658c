"""What a second attempt must do exactly as the first did, and what it must not pass."""

import asyncio
from contextlib import suppress

import httpx
import pytest

from tests.resilience.cues import noted, notes, release
from tests.support.calls import ended, say, start, state

QUICK = {"lease_seconds": 0.5}


async def test_a_crash_after_the_first_answer_leaves_the_second_question_waiting(replica):
    """In a node and in a subgraph: with nothing committed, with the answer's effect, and with the second question."""
    process = await replica("Asking", **QUICK)
    client, runs = process.client, {}
    threads = {f"{kind}{minor}": minor for kind in ("lost", "committed") for minor in (0, 1)} | {
        "asked2": 2,
        "asked3": 3,
    }
    for thread, minor in threads.items():
        paused = await say(client, "go", thread, version=f"1.{minor}")
        runs[thread] = {"resume": {each["id"]: "one" for each in paused["interrupts"]}}
    release("asked2")
    release("asked3")
    for thread in reversed(threads):
        runs[thread] = await start(client, None, thread, command=runs[thread])
        await noted(f"{thread}-sibling" if thread.startswith("asked") else thread)
    process.kill()
    for thread in threads:
        release(thread)
        release(f"{thread}-sibling")
    await process.restart()
    for thread, run in runs.items():
        await ended(client, run)
        assert [each["value"] for each in (await state(client, thread))["interrupts"]] == ["second?"], thread
        assert (await say(client, None, thread, resume="two"))["text"] == "one two", thread
        assert thread.startswith("lost") or notes(f"{thread}-acted") == ["x"], thread


@pytest.mark.parametrize(
    ("database_url", "minor"),
    [("sqlite", 0), ("mongodb", 1), ("mongodb", 2), ("sqlite", 3)],
    ids=["before", "after", "before-in-subgraph", "after-in-subgraph"],
    indirect=["database_url"],
)
async def test_a_crash_at_a_breakpoint_does_not_pass_it(replica, minor):
    process, key = await replica("Stopping", lease_seconds=0.3), {"Idempotency-Key": "k"}

    def begin():
        return start(process.client, "go", version=f"1.{minor}", durability="sync", headers=key)

    with suppress(httpx.TransportError):
        await begin()
    await process.exited()
    await process.restart()
    await ended(process.client, await begin())
    assert (notes("first"), notes("guarded")) == (["go"], [])
    assert (await state(process.client))["next"]
    assert await ended(process.client, await start(process.client)) == "success"
    assert (notes("first"), notes("guarded")) == (["go"], ["t"])


async def test_idempotency_keys_are_the_same_on_every_attempt_and_differ_between_sends_and_runs(replica):
    process, threads = await replica("Fanning", **QUICK), ("committed", "uncommitted")
    for thread in threads:
        await start(process.client, "go", thread)
        await noted(f"{thread}-1", 6)
    await process.restart()
    await asyncio.gather(*(noted(f"{thread}-2", 6) for thread in threads))
    for thread in threads:
        assert sorted(notes(f"{thread}-1")) == sorted(notes(f"{thread}-2"))
    assert len({*notes("committed-1"), *notes("uncommitted-1")}) == 12
