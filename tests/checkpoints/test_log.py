"""The log as the run engine uses it."""

import asyncio
import random
import time
from decimal import Decimal
from unittest.mock import patch

import msgspec
import pytest
import zstandard
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint

from graphnest.checkpoints import MISSING, CheckpointSettings, Head, Logs, Unstorable
from graphnest.checkpoints.codec.encoder import Encoder
from graphnest.context import Owner
from graphnest.errors import Invalid, Unavailable
from graphnest.storage import Handle, Storage

THREAD = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
on_sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def _small_thresholds(source):
    source.shrink()


def noise(seed, size=3000):
    return random.Random(seed).randbytes(size)


async def put(source, **channels):
    config = await source.saver.aput(THREAD, empty_checkpoint() | {"channel_values": channels}, {}, {})
    return config["configurable"]["checkpoint_id"]


async def cold(source):
    source.cool("t")
    return source.logs.take(source.owner, "t", await source.head("t"))


async def page_ids(source):
    return await source.pages.ids("t", limit=1000)


async def everything_in_storage(source):
    pages = {}
    for chunk in await source.pages.range("t", limit=1000):
        pages.setdefault(chunk.id.rpartition(".")[0], []).append(chunk.value.data)
    return b"".join(map(zstandard.decompress, [*map(b"".join, pages.values()), *(await source.head("t")).tail]))


@on_sqlite_only
async def test_a_small_commit_is_only_a_head_and_each_head_is_unique(source):
    log = await cold(source)
    log.put_record("run", "1", b"done")
    first, second = await log.seal(1), await log.seal(1)

    assert first != second and await page_ids(source) == []
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(second), type=Head) == second
    assert await source.logs.take(source.owner, "t", second).get_record("run", "1") == b"done"


@on_sqlite_only
async def test_what_is_staged_during_a_seal_goes_to_the_next(source):
    log = await cold(source)
    log.put_value("note", "early", noise(1))
    sealing = asyncio.create_task(log.seal(1))
    await asyncio.sleep(0)
    log.put_value("note", "late", [noise(1)])
    log.committed(first := await sealing)
    assert log.dirty
    log.committed(second := await log.seal(1))

    assert not log.dirty
    assert await source.logs.take(source.owner, "t", first).get_value("note", "late") is MISSING
    assert await source.logs.take(source.owner, "t", second).get_value("note", "late") == [noise(1)]


async def test_a_seal_that_failed_can_be_repeated_and_leaves_no_orphan(source, monkeypatch):
    real = Handle.put

    async def lands_but_fails(*args, **kwargs):
        await real(*args, **kwargs)
        raise Unavailable("The database did not answer.")

    async with source.writing("t") as log:
        log.put_value("note", "big", noise(1))
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(Handle, "put", lands_but_fails)
            await log.seal(1)

    assert await (await cold(source)).get_value("note", "big") == noise(1)
    assert await page_ids(source) == (await source.head("t")).page.ids()


async def test_a_writer_that_lost_its_commit_changes_nothing_and_its_pages_are_removed(source):
    await put(source, value=noise(0))
    abandoned, crashed, newer = [await cold(source) for _ in range(3)]
    for epoch, log in enumerate([abandoned, crashed]):
        log.put_record("run", "stale", noise(1))
        await log.seal(epoch)
    for seed in range(2, 5):
        await put(source, value=noise(seed))
    newer.put_record("run", "in flight", noise(9))
    in_flight = (await newer.seal(3)).page.ids()
    before = await page_ids(source)

    await abandoned.abandon()
    after_abandon = await page_ids(source)
    await (await cold(source)).sweep(2)
    after_sweep = await page_ids(source)

    assert len(before) - 4 == len(after_abandon) - 2 == len(after_sweep)
    assert set(in_flight) <= set(after_sweep)
    assert await (await cold(source)).get_record("run", "stale") is None
    found = [each.checkpoint["channel_values"]["value"] async for each in source.saver.alist(THREAD)]
    assert found == [noise(seed) for seed in (4, 3, 2, 0)]


@on_sqlite_only
@pytest.mark.parametrize("committed", [False, True])
async def test_a_dropped_run_is_hidden_across_generations_but_its_records_stay(source, committed):
    async with source.run("t", "good") as run:
        kept = await put(source, value=noise(0))
        run.log.put_value("note", "n", "good")
    async with source.run("t", "bad") as run:
        for seed in range(1, 4):
            await put(source, value=noise(seed))
        run.log.put_value("note", "n", "bad")
        run.log.put_record("run", "bad", b"cancelled")
        if not committed:
            run.log.drop_run("bad")
            run.log.put_value("reply", "bad", "after the drop")
    if committed:
        source.cool("t")
        async with source.run("t", "bad") as run:
            await run.log.load()
            run.log.drop_run("bad")
            run.log.put_value("reply", "bad", "after the drop")

    for log in (run.log, await cold(source)):
        await log.load()
        assert (log.latest_id, log.values("note")) == (kept, [("n", "good")])
        assert await log.get_value("reply", "bad") == "after the drop"
        assert await log.get_record("run", "bad") == b"cancelled"


@on_sqlite_only
async def test_values_are_recent_until_a_later_generation_and_then_found_by_walking_back(source):
    async with source.run("t") as run:
        await put(source, value=noise(0))
        run.log.put_value("journal", "a/old", 1)
        for seed in range(1, 4):
            await put(source, value=noise(seed))
        for key, value in [("a/1", 1), ("b/1", 2), ("a/1", None)]:
            run.log.put_value("journal", key, value)

    log = await cold(source)
    assert await log.get_value("journal", "a/old", recent=True) is MISSING
    assert await log.get_value("journal", "a/old", since=time.time() + 3600) is MISSING
    assert await log.get_value("journal", "a/old", since=time.time() - 600) == 1
    assert log.values("journal", "a/") == [("a/1", None)]


@on_sqlite_only
async def test_a_value_that_repeats_the_state_adds_almost_nothing(source):
    message = AIMessage(noise(0).hex())
    await put(source, messages=[message])
    before = await source.stored_bytes("t")
    source.cool("t")
    async with source.writing("t") as log:
        await log.load()
        log.put_value("reply", "1", {"messages": [message], "text": message.content})

    assert await source.stored_bytes("t") - before < 100


@on_sqlite_only
async def test_records_are_listed_newest_first_replaced_deleted_and_bounded_by_time(source):
    for key, data in [("a", noise(1)), ("b", noise(2)), ("c", noise(3)), ("a", b"again"), ("b", None)]:
        async with source.writing("t") as log:
            log.put_record("run", key, data)
            log.put_record("other", key, b"")

    log = await cold(source)
    assert [pair async for pair in log.records("run")] == [("a", b"again"), ("c", noise(3))]
    assert await log.get_record("run", "b") is None
    assert await log.get_record("run", "c", since=time.time() - 600) == noise(3)
    assert await log.get_record("run", "c", since=time.time() + 3600) is None


@pytest.mark.parametrize("rewrite", ["prune", "prune all", "delete runs"])
async def test_what_a_rewrite_removes_is_nowhere_in_storage(source, rewrite):
    shared = noise(1, 400).hex()
    for run_id, value in [("secret", shared + " MARKER"), ("kept", shared)]:
        async with source.run("t", run_id) as run:
            await put(source, value=value, other=noise(2))
            run.log.put_record("run", run_id, b"done")
    assert b"MARKER" in await everything_in_storage(source)

    async with source.writing("t") as log:
        await (log.delete_runs(["secret"]) if rewrite == "delete runs" else log.prune(rewrite == "prune"))

    assert b"MARKER" not in await everything_in_storage(source)
    assert [key async for key, _ in (await cold(source)).records("run")] == ["kept", "secret"]
    found = [each.checkpoint["channel_values"]["value"] async for each in source.saver.alist(THREAD)]
    assert found == ([] if rewrite == "prune all" else [shared])


async def test_a_deleted_thread_leaves_no_page_and_its_reader_is_told(source):
    await put(source, value=noise(1))
    reader = await cold(source)
    await source.saver.adelete_thread("t")

    assert await page_ids(source) == []
    with pytest.raises(Unavailable, match="deleted"):
        await reader.load()


@on_sqlite_only
async def test_another_owner_cannot_read_pages_even_with_the_head(source):
    await put(source, value=noise(1))
    with pytest.raises(Unavailable):
        await source.logs.take(Owner("tenant", "other"), "t", await source.head("t")).load()


@on_sqlite_only
async def test_bulk_data_is_not_walked_while_unchanged_and_every_edit_in_place_is_stored(source):
    rows = [{"id": number, "tags": ["a"]} for number in range(300)]
    log = await cold(source)
    await log.load()
    log.put_value("rows", "first", rows)

    with patch.object(Encoder, "encode", side_effect=AssertionError("walked")):
        log.put_value("rows", "same", rows)
    assert await log.get_value("rows", "same") == rows

    for number, edit in enumerate([1, True, 1.0, [1], (1,), {1}, b"1", bytearray(b"1"), Decimal(1), Decimal(2)]):
        rows[150]["id"] = edit
        log.put_value("rows", str(number), rows)
        assert repr(await log.get_value("rows", str(number))) == repr(rows)


async def test_a_refused_value_stages_nothing_and_the_log_goes_on(source):
    async with source.writing("t") as log:
        with pytest.raises(Unstorable):
            log.put_value("note", "bad", ["MARKER" * 100, object()])
        with pytest.raises(Invalid):
            log.put_record("run", "\ud800", b"")
        assert not log.dirty
        log.put_value("note", "good", "fine" * 100)

    assert await (await cold(source)).get_value("note", "good") == "fine" * 100
    assert b"MARKER" not in await everything_in_storage(source)


@on_sqlite_only
async def test_the_cache_holds_only_committed_logs_at_their_head_within_its_size(database_url):
    async with Storage.open(database_url, "test") as storage:
        logs, owner, kept = Logs(storage, CheckpointSettings(cache_mb=0.2)), Owner(), []
        for number in range(10):
            log = logs.take(owner, str(number), Head())
            log.put_value("note", "n", noise(number, 10_000))
            log.committed(await log.seal(1))
            logs.keep(log)
            kept.append(log)

        assert logs.take(owner, "0", kept[0].head) is not kept[0]
        assert logs.take(owner, "8", kept[7].head) is not kept[8]
        assert logs.take(owner, "9", log.head) is log
        log.put_record("run", "uncommitted", b"")
        logs.keep(log)
        assert logs.take(owner, "9", log.head) is not log
