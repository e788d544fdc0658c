"""The file's tables, and connections to it."""

import sqlite3
from pathlib import Path

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from graphnest.storage.driver import FORMAT_VERSION

BUSY_SECONDS = 2.0


def connect(path: Path, patience: float = BUSY_SECONDS) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=patience, isolation_level=None, check_same_thread=False)


def is_busy(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


# SQLite does not wait for the lock when two processes switch a new file to WAL at once.
@retry(retry=retry_if_exception(is_busy), stop=stop_after_delay(10), wait=wait_random(0, 0.05), reraise=True)
def set_up(connection: sqlite3.Connection) -> int:
    """Make `connection` fit for writing, create the tables in a new file, and return the file's format version."""
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;")
    connection.execute("PRAGMA journal_size_limit = 16777216").fetchall()
    if not _format_version(connection):
        tables = Path(__file__).with_suffix(".sql").read_text()
        with connection:
            connection.executescript(f"BEGIN IMMEDIATE; {tables} PRAGMA user_version = {FORMAT_VERSION};")
    return _format_version(connection)


def _format_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchall()[0][0])
