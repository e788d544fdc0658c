"""The records that the storage tests keep."""

from typing import Any

import msgspec

from graphnest.context import Owner
from graphnest.storage import Collection, Index

ANN, BOB = Owner("acme", "ann"), Owner("acme", "bob")


class Note(msgspec.Struct):
    data: Any = None
    tags: tuple[str, ...] = ()
    rank: str = ""
    due: float | None = None


BY_TAG = Index("tag", terms=lambda note: note.tags, order=lambda note: note.rank, system=True)
NOTES = Collection("notes", Note, indexes=(BY_TAG,), due=lambda note: note.due)
PLAIN = Collection("plain", Note)
UNTHREADED = Collection("unthreaded", Note, threaded=False)
SHARED = Collection("shared", Note, shared=True)
SHARED_THREADED = Collection("shared_threaded", Note, shared=True, threaded=True)


def ids(page):
    return [stored.id for stored in page]
