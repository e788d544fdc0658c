"""The file's tables, and connections to it."""

import sqlite3
from pathlib import Path

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from graphnest.storage.driver import FORMAT_VERSION

BUSY_SECONDS = 2.0

_LIST = """
    INSERT INTO entries SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), new.key, new.id
    FROM json_each(new.listing);"""
_UNLIST = """
    DELETE FROM entries WHERE (term, position, key) IN (
        SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), old.key FROM json_each(old.listing));"""

# Triggers keep `entries` in step with `listing`, so that a write is one statement: after each statement, the writing
# thread must win the GIL back from a busy event loop.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (
    id INTEGER PRIMARY KEY, collection TEXT NOT NULL, key TEXT NOT NULL, locator TEXT NOT NULL, service TEXT NOT NULL,
    revision TEXT NOT NULL, due REAL, listing TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (collection, key));
CREATE INDEX IF NOT EXISTS records_due ON records (collection, service, due, key) WHERE due IS NOT NULL;
CREATE TABLE IF NOT EXISTS entries (
    term TEXT, position TEXT, key TEXT, record INTEGER NOT NULL, PRIMARY KEY (term, position, key)) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS list AFTER INSERT ON records BEGIN {_LIST} END;
CREATE TRIGGER IF NOT EXISTS unlist AFTER DELETE ON records BEGIN {_UNLIST} END;
CREATE TRIGGER IF NOT EXISTS relist AFTER UPDATE ON records WHEN old.listing != new.listing BEGIN {_UNLIST} {_LIST} END;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)


def is_busy(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


# SQLite does not wait for the lock when two processes switch a new file to WAL at once.
@retry(retry=retry_if_exception(is_busy), stop=stop_after_delay(10), wait=wait_random(0, 0.05), reraise=True)
def set_up(connection: sqlite3.Connection) -> int:
    """Make `connection` fit for writing, create the tables in a new file, and return the file's format version."""
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;")
    connection.execute("PRAGMA journal_size_limit = 16777216").fetchall()
    if not _format_version(connection):
        connection.executescript(_SCHEMA)
    return _format_version(connection)


def _format_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchall()[0][0])
