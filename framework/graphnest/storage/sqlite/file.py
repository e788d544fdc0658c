"""The blocking side of the SQLite driver."""

import os
import sqlite3
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from graphnest.storage.sqlite import schema
from graphnest.storage.sqlite.statements import Statement


class DatabaseFile:
    """Commits never sync. `sync` does that afterwards, outside the write lock, so that no other writer waits."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._writing = threading.Lock()
        self._scanning = threading.Lock()
        with ExitStack() as stack:
            self._writer, self._scanner, self._reader = (
                stack.enter_context(closing(schema.connect(path))) for _ in range(3)
            )
            # It keeps all writers out while it waits for readers, so it hardly waits.
            self._checkpointer = stack.enter_context(closing(schema.connect(path, patience=0.01)))
            self.format_version = schema.set_up(self._writer)
            # SQLite keeps no lock on the log, so closing this descriptor releases none. The log is never replaced
            # while a connection is open.
            self._log = os.open(f"{path.resolve()}-wal", os.O_RDWR)
            stack.callback(os.close, self._log)
            self._resources = stack.pop_all()
        # SQLite's own first sync of a log also makes its directory entry durable.
        self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        with self._writing, self._scanning:
            self._resources.close()

    def look_up(self, statement: Statement) -> list[Any]:
        """For the event loop's own thread. In WAL mode a reader does not wait for writers."""
        return self._reader.execute(*statement).fetchall()

    def query(self, statement: Statement) -> list[Any]:
        with self._scanning:
            return self._scanner.execute(*statement).fetchall()

    def commit(self, statements: list[Statement], durable: bool) -> list[int]:
        """Run the statements in one transaction, and return how many records each changed."""
        with self._writing, self._writer as writer:
            if len(statements) > 1:
                writer.execute("BEGIN IMMEDIATE")
            changed = [self._change(statement) for statement in statements]
        if durable:
            self.sync()
        return changed

    def sync(self) -> None:
        """Make every commit so far durable, whichever process made it."""
        os.fsync(self._log)

    def empty_log(self) -> bool:
        """Move the log into the file and truncate it. Return `False` if another connection was in the way."""
        with self._writing:
            try:
                return not self._checkpointer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
            except sqlite3.OperationalError as error:
                if schema.is_busy(error):
                    return False
                raise

    def _change(self, statement: Statement) -> int:
        before = self._writer.total_changes
        # An insert into a view has no row count; only the total shows whether its trigger ran.
        return self._writer.execute(*statement).rowcount or int(self._writer.total_changes != before)
