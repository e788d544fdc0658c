"""What is particular to one file: other processes, locks, and the bytes on disk."""

import asyncio
import random
import re
import sqlite3
import sys
from contextlib import closing

import pytest

from graphnest.errors import StartupError, Unavailable
from graphnest.storage import ANY, Storage
from tests.storage.records import ANN, NOTES, Note

COUNTER = """
import asyncio, sys, msgspec
from graphnest.context import Owner
from graphnest.storage import Collection, Storage

class Note(msgspec.Struct):
    data: int

async def main():
    async with Storage.open(*sys.argv[1:]) as storage:
        notes = storage.table(Collection("notes", Note)).of(Owner("acme", "ann"))
        for turn in range(200):
            await notes.update("t", "", lambda old: Note(old.data + 1 if old else 1))
            if turn % 10 == 0:
                await storage.erase(notes.owner, "another")

asyncio.run(main())
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "graphnest.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def on_disk(path):
    return b"".join(file.read_bytes() for file in (path, path.with_name(f"{path.name}-wal")))


async def test_processes_create_and_share_one_file(url):
    processes = [await asyncio.create_subprocess_exec(sys.executable, "-c", COUNTER, url, "s") for _ in range(2)]
    assert [await process.wait() for process in processes] == [0, 0]
    async with Storage.open(url, "s") as storage:
        assert (await storage.table(NOTES).of(ANN).get("t")).value == Note(400)


@pytest.mark.parametrize("seed", range(3))
async def test_erased_threads_leave_no_bytes_in_a_busy_file(path, storage, notes, seed):
    rng, threads = random.Random(seed), [f"{n:03}" for n in range(150)]

    def put(thread):
        note = Note(f"<{thread}>" * rng.choice([1, 10, 40, 150, 400, 2000]), tags=("x",), rank=thread, due=rng.random())
        return notes.put(thread, str(rng.randrange(4)), note, revision=ANY, durable=False)

    while threads:
        await asyncio.gather(*(put(rng.choice(threads)) for _ in range(len(threads) * 3)))
        rng.shuffle(threads)
        erased, threads = threads[:30], threads[30:]
        assert set(re.findall(rb"<(\d{3})>", on_disk(path))) & {thread.encode() for thread in erased}
        await asyncio.gather(*(storage.erase(ANN, thread) for thread in erased))
        assert set(re.findall(rb"<(\d{3})>", on_disk(path))) <= {thread.encode() for thread in threads}


async def test_the_space_of_erased_records_is_used_again(path, storage, notes):
    sizes = []
    for thread in "abc":
        await asyncio.gather(*(notes.put(thread, str(n), Note("x" * n * 99), revision=None) for n in range(100)))
        await storage.erase(ANN, thread)
        sizes.append(len(on_disk(path)))
    assert sizes[2] < sizes[0] * 1.1


async def test_a_held_lock_fails_writes_but_not_reads(path, notes):
    revision = await notes.put("t", "", Note(1), revision=None)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        write = asyncio.create_task(notes.put("t", "", Note(2), revision=revision))
        await asyncio.sleep(0)
        assert (await notes.get("t")).value == Note(1)
        with pytest.raises(Unavailable, match="locked"):
            await write
    assert await notes.put("t", "", Note(3), revision=revision)


async def test_a_newer_format_stops_the_start(path, url, storage):
    with closing(sqlite3.connect(path)) as other:
        other.execute("PRAGMA user_version = 99")
    with pytest.raises(StartupError, match=r"format 99.*Upgrade"):
        await Storage.open(url, "s").__aenter__()


async def test_a_file_that_is_no_database_stops_the_start(tmp_path):
    (tmp_path / "notes.txt").write_text("a letter " * 100)
    with pytest.raises(StartupError, match=r"notes\.txt.*not a database"):
        await Storage.open("sqlite:///notes.txt", "s").__aenter__()
