"""Lost answers, elections and outages, on servers that these tests own."""

import asyncio
import signal
import uuid
from contextlib import contextmanager, suppress

import pytest
from pymongo import MongoClient

from graphnest.errors import StartupError, Unavailable
from graphnest.storage import Scheduler, Stale, Storage
from tests.storage.records import ANN, BY_TAG, NOTES, Note
from tests.support.mongo import ReplicaSet
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("storage-failures")
UNCONFIRMED = {"writeConcernError": {"code": 189, "errmsg": "stepped down"}}


@pytest.fixture(scope="module")
def servers():
    with ReplicaSet() as started:
        yield started


@pytest.fixture(scope="module")
def url(servers):
    return servers.database_url("failures") + "&appName=victim"


@pytest.fixture
async def rival(servers, service):
    async with Storage.open(servers.database_url("failures"), service) as storage:
        yield storage.table(NOTES).of(ANN)


@contextmanager
def failing(servers, mode, failure):
    data = {"failCommands": ["bulkWrite"], "appName": "victim", **failure}
    servers.members[0].command("configureFailPoint", "failCommand", mode=mode, data=data)
    try:
        yield
    finally:
        servers.members[0].command("configureFailPoint", "failCommand", mode="off")


async def healthy(storage):
    with suppress(Unavailable):
        await storage.check_health()
        return True


@pytest.mark.parametrize("failure", [UNCONFIRMED, {"closeConnection": True}], ids=["applied", "not applied"])
async def test_a_write_without_an_answer_is_settled(servers, notes, failure):
    revision = None
    for value in (1, 2):
        with failing(servers, {"times": 1}, failure):
            revision = await notes.put("t", "", Note(value), revision=revision)
        stored = await notes.get("t", durable=True)
        assert (stored.value, stored.revision) == (Note(value), revision)
    with failing(servers, {"times": 1}, failure):
        assert await notes.delete("t", "", revision=revision)
    assert await notes.get("t") is None


async def test_a_write_without_an_answer_that_lost_its_race_is_stale(servers, notes, rival):
    old = await notes.put("t", "", Note(), revision=None)
    await rival.put("t", "", Note("rival"), revision=old)
    with failing(servers, {"times": 1}, UNCONFIRMED), pytest.raises(Stale):
        await notes.put("t", "", Note("mine"), revision=old)


@pytest.mark.parametrize(("later_writes", "outcome"), [(1, str), (2, Unavailable)])
async def test_a_write_that_applied_and_was_overwritten_is_never_stale(servers, notes, rival, later_writes, outcome):
    async def landed():
        return (await rival.get("t")).value.data == "mine"

    old = await notes.put("t", "", Note(), revision=None)
    with failing(servers, "alwaysOn", UNCONFIRMED):
        put = asyncio.gather(notes.put("t", "", Note("mine"), revision=old), return_exceptions=True)
        await eventually(landed)
        for _ in range(later_writes):
            await rival.update("t", "", lambda _: Note("rival"))
    assert [type(result) for result in await put] == [outcome]
    assert (await rival.get("t")).value == Note("rival")


async def test_a_fast_write_does_not_wait_for_a_durable_one(servers, notes):
    await notes.get("t")
    member = servers.members[0]
    member.command("configureFailPoint", "disableSnapshotting", mode="alwaysOn")  # The majority's view stands still.
    try:
        durable = asyncio.create_task(notes.put("t", "durable", Note(), revision=None))
        await eventually(lambda: notes.get("t", "durable"))
        await notes.put("t", "fast", Note(), revision=None, durable=False)
        assert not durable.done()
        assert await notes.get("t", "fast", durable=True) is None
    finally:
        member.command("configureFailPoint", "disableSnapshotting", mode="off")
    await notes.put("t", "next", Note(), revision=None, durable=False)
    assert await durable == (await notes.get("t", "durable", durable=True)).revision


async def test_pages_of_scans_read_only_their_own_stretch_of_an_index(servers, table, notes):
    await asyncio.gather(*(notes.put("t", f"{n:03}", Note(tags=("x",), due=1), revision=None) for n in range(200)))
    listed, due = await notes.scan(BY_TAG, "x", limit=100), await table.system.due(2, limit=100)
    with MongoClient(servers.url) as client:
        client.failures.command("profile", 2)
        for reverse in (False, True):
            assert len(await notes.scan(BY_TAG, "x", after=listed[-1].cursor, reverse=reverse, limit=5)) == 5
        assert len(await table.system.due(2, after=due[-1].cursor, limit=5)) == 5
        client.failures.command("profile", 0)
        queries = list(client.failures.system.profile.find({"op": "query"}))
    assert [(query["keysExamined"] < 10, "hasSortStage" in query) for query in queries] == [(True, False)] * 3


async def test_a_step_down_is_ridden_out(servers, notes):
    election = asyncio.create_task(asyncio.to_thread(servers.step_down))
    revision, written = None, 0
    while not election.done():
        written += 1
        revision = await notes.put("t", "", Note(written), revision=revision)
    await election
    assert (await notes.get("t", durable=True)).value == Note(written)


@pytest.mark.parametrize("outage", ["killed", "frozen"])
async def test_an_outage_fails_calls_and_ends_without_a_restart(servers, storage, table, notes, outage, caplog):
    revision = await notes.put("t", "", Note(due=0), revision=None)
    member, handled, scheduler = servers.members[0], [], Scheduler()

    async def handle(stored):
        handled.append(stored.revision)

    scheduler.watch(table, handle, every=0.05)
    member.process.send_signal(signal.SIGSTOP if outage == "frozen" else signal.SIGKILL)
    try:
        await scheduler.on_start()
        with pytest.raises(Unavailable) as failure:
            await notes.put("t", "other", Note(), revision=None)
        assert failure.value.retry_after
        with pytest.raises(Unavailable):
            notes.get("t").send(None)  # It fails without waiting even once.
    finally:
        member.process.send_signal(signal.SIGCONT)
        await asyncio.to_thread(servers.start)
    await eventually(lambda: healthy(storage))
    await eventually(lambda: revision in handled)
    await scheduler.on_stop()
    assert await notes.put("t", "", Note(), revision=revision)
    assert not [record for record in caplog.records if record.name.startswith("graphnest")]


async def test_a_newer_format_stops_the_start(servers):
    name = uuid.uuid4().hex
    with MongoClient(servers.url) as client:
        client[name].graphnest.insert_one({"_id": "layout", "format": 99})
    with pytest.raises(StartupError, match=r"format 99.*Upgrade"):
        await Storage.open(servers.database_url(name), "s").__aenter__()


async def test_a_wrong_password_stops_the_start_and_is_not_shown(servers):
    with pytest.raises(StartupError, match="AuthenticationFailed") as failure:
        await Storage.open(servers.database_url("x").replace("//", "//ann:dummy-secret@"), "s").__aenter__()
    assert "dummy-secret" not in str(failure.value)
