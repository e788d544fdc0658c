"""The database servers. Both keep their data on disk, and acknowledge a write once it is in their journal."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

from pymongo import MongoClient

from benchmarks.contestants.installation import POSTGRESQL, install_postgresql
from tests.support.mongo import ReplicaSet
from tests.support.ports import free_port
from tests.support.waiting import wait_until


class Database(Protocol):
    pid: int
    version: str

    def create(self, name: str) -> str:
        """The URL of a new, empty database."""

    def stored_bytes(self, name: str) -> int:
        """The size of all records, without indexes or free space."""

    def drop(self, name: str) -> None: ...


class Mongo:
    def __init__(self, replica_set: ReplicaSet, client: MongoClient[dict[str, Any]]) -> None:
        self._replica_set, self._client = replica_set, client
        self.pid = int(client.admin.command("serverStatus")["pid"])
        self.version = f"MongoDB {client.server_info()['version']}"

    def create(self, name: str) -> str:
        return f"{self._replica_set.database_url(name)}&w=majority&journal=true"

    def stored_bytes(self, name: str) -> int:
        database = self._client[name]
        sizes = [{"$group": {"_id": None, "bytes": {"$sum": {"$bsonSize": "$$ROOT"}}}}]
        return sum(row["bytes"] for each in database.list_collection_names() for row in database[each].aggregate(sizes))

    def drop(self, name: str) -> None:
        self._client.drop_database(name)


@contextmanager
def mongodb() -> Iterator[Database]:
    client: MongoClient[dict[str, Any]]
    with ReplicaSet(on_disk=True, cache_gb=2) as replica_set, MongoClient(replica_set.url) as client:
        yield Mongo(replica_set, client)


class Postgres:
    def __init__(self, pid: int, port: int) -> None:
        self.pid, self._address = pid, f"postgresql://bench@127.0.0.1:{port}"
        wait_until(lambda: subprocess.run([POSTGRESQL / "bin/pg_isready", "-qd", self._address]).returncode == 0, 90)
        self.version = f"PostgreSQL {self._query('show server_version')[0]}"

    def create(self, name: str) -> str:
        self._query(f"create database {name}")
        return f"{self._address}/{name}"

    def stored_bytes(self, name: str) -> int:
        """Large values count as PostgreSQL compressed them, which favours it over BSON."""
        tables = self._query("select quote_ident(tablename) from pg_tables where schemaname = 'public'", name)
        sizes = " union all ".join(f"select coalesce(sum(pg_column_size(t.*)), 0) from {table} t" for table in tables)
        return sum(map(int, self._query(sizes, name)))

    def drop(self, name: str) -> None:
        self._query(f"drop database {name} with (force)")

    def _query(self, sql: str, database: str = "postgres") -> list[str]:
        command = [str(POSTGRESQL / "bin/psql"), "-XAtc", sql, f"{self._address}/{database}"]
        return subprocess.check_output(command, text=True).splitlines()


@contextmanager
def postgresql() -> Iterator[Database]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="graphnest-postgres-")))
        programs, owner = _unprivileged(directory)
        how: dict[str, Any] = {"cwd": directory, "env": {"TZ": "GMT"}, "stdout": subprocess.DEVNULL, **owner}
        subprocess.run([programs / "initdb", "-Ddata", "-Ubench", "-Atrust", "-EUTF8", "--no-sync"], check=True, **how)
        port = free_port()
        options = ["-Ddata", "-h127.0.0.1", f"-p{port}", "-k", "", "-cshared_buffers=2GB", "-clog_min_messages=panic"]
        server = stack.enter_context(subprocess.Popen([programs / "postgres", *options], **how))
        stack.callback(server.send_signal, signal.SIGQUIT)
        yield Postgres(server.pid, port)


def _unprivileged(directory: Path) -> tuple[Path, dict[str, Any]]:
    """PostgreSQL does not run as root. So root runs it as `nobody`, installed again where that user can read it."""
    if os.geteuid() != 0:
        return POSTGRESQL / "bin", {}
    install_postgresql(directory / "programs")
    shutil.chown(directory, "nobody")
    return directory / "programs/bin", {"user": "nobody"}
