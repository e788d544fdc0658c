"""Streams that are left, rejoined, cancelled or not read."""

from contextlib import aclosing

import pytest

from tests.resilience.marks import on_one_database
from tests.support.calls import cancel, ended, state
from tests.support.graphs import events_of
from tests.support.model_server import Gate, Reply
from tests.support.waiting import eventually

TEXT = "one two three four five six"
BODY = {"message": "hi", "thread_id": "t"}


@pytest.fixture
def gate(model_server):
    model_server.write_catalog()
    model_server.script(Reply(TEXT, gate=(gate := Gate(after=3)), pace=0.01))
    return gate


def text_of(events):
    return "".join(data["text"] for event, data, _ in events if event == "token")


async def read_until(events, word):
    seen = []
    while word not in text_of(seen):
        seen.append(await anext(events))
    return seen


async def leave_after(client, word, **body):
    async with client.stream("POST", "/stream", json=BODY | body) as response, aclosing(events_of(response)) as events:
        return response.headers, await read_until(events, word)


def rejoin(client, headers, seen):
    return client.stream("GET", headers["Location"], headers={"Last-Event-ID": seen[-1][2]})


async def the_rest(client, headers, seen):
    async with rejoin(client, headers, seen) as response:
        return [event async for event in events_of(response)]


async def test_a_client_that_rejoins_anywhere_at_any_time_gets_each_missed_event_once(replica, gate):
    here, there = (await replica("Chatting")).client, (await replica("Chatting")).client
    headers, seen = await leave_after(here, "one")
    async with rejoin(here, headers, seen) as near, rejoin(there, headers, seen) as far:
        readers = [events_of(near), events_of(far)]
        rests = [await read_until(events, "three") if "three" not in text_of(seen) else [] for events in readers]
        gate.release()
        rests = [rest + [event async for event in events] for rest, events in zip(rests, readers, strict=True)]
    rests += [await the_rest(client, headers, seen) for client in (here, there)]
    for rest in rests:
        assert text_of(seen + rest) == TEXT
        assert [event for event, _, _ in rest if event != "token"] == ["final"]
        assert rest == rests[0]


@on_one_database
async def test_events_that_were_never_stored_show_as_a_gap_before_the_end(replica, gate):
    client = (await replica("Chatting")).client
    gate.release()
    async with client.stream("POST", "/stream", json=BODY) as response:
        seen = [event async for event in events_of(response)]
    rest = await the_rest(client, response.headers, seen[:1])
    assert ([event for event, _, _ in rest], rest[-1][1]) == (["gap", "final"], seen[-1][1])


async def test_a_stream_that_is_rejoined_after_a_crash_is_reset(replica, gate, model_server):
    process = await replica("Chatting", lease_seconds=0.3)
    model_server.script("a new answer")
    async with process.client.stream("POST", "/stream", json=BODY) as response:
        events = events_of(response)
        seen = await read_until(events, "three")
        await process.restart()
    rest = await the_rest(process.client, response.headers, seen)
    assert (rest[0][0], text_of(rest), rest[-1][1]["text"]) == ("reset", "a new answer", "a new answer")


async def test_a_cancelled_answer_is_kept_and_marked_as_partial(replica, gate):
    here, there = (await replica("Chatting")).client, (await replica("Chatting")).client
    headers, _ = await leave_after(here, "three")
    await cancel(there, headers["Content-Location"])
    assert await ended(there, headers["Content-Location"]) == "interrupted"
    last = (await state(there))["values"]["messages"][-1]
    assert (last["content"], last["response_metadata"]) == ("one two three", {"partial": True})
    await eventually(gate.abandoned.is_set)


@on_one_database
async def test_a_disconnect_cancels_the_run_only_if_asked_to(replica, gate):
    client = (await replica("Chatting")).client
    headers, _ = await leave_after(client, "one", on_disconnect="cancel")
    assert await ended(client, headers["Content-Location"]) == "interrupted"


@on_one_database
async def test_a_silent_node_gets_heartbeats_that_no_proxy_may_buffer(replica):
    client = (await replica("Obedient", heartbeat_seconds=0.05)).client
    async with client.stream("POST", "/stream", json=BODY | {"message": "hold a"}) as response:
        lines = response.aiter_lines()
        assert [await anext(lines) for _ in range(6)] == [": heartbeat", ""] * 3
    assert (response.headers["X-Accel-Buffering"], response.headers["Cache-Control"]) == ("no", "no-store")
