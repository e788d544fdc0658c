"""The embedded driver: one SQLite file, which several processes may share."""

from graphnest.storage.sqlite.driver import SqliteDriver

__all__ = ["SqliteDriver"]
