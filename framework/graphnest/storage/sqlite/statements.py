"""The port's operations as SQL. Only fixed text is interpolated; every value is a parameter."""

from typing import Any

import msgspec

from graphnest.storage.driver import ANY, Selection, Span, Write

Statement = tuple[str, tuple[Any, ...]]

_INSERT = """INSERT INTO records (revision, due, listing, body, collection, key, locator, service)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (collection, key) DO """
_CREATE = _INSERT + "NOTHING"
_OVERWRITE = _INSERT + "UPDATE SET revision = ?1, due = ?2, listing = ?3, body = ?4"
_REPLACE = """UPDATE records SET revision = ?, due = ?, listing = ?, body = ?
    WHERE collection = ? AND key = ? AND revision = ?"""
_DELETE = "DELETE FROM records WHERE collection = ? AND key = ?"
_IN_SPAN = "FROM records WHERE collection = ? AND key >= ? AND key < ?"
_JOINED = "entries e CROSS JOIN records r ON r.id = e.record"


def get(collection: str, key: str) -> Statement:
    return "SELECT key, revision, body FROM records WHERE collection = ? AND key = ?", (collection, key)


def write(write: Write) -> Statement:
    content, target = write.content, (write.collection, write.key)
    if content is None:
        return (
            (_DELETE, target) if write.expected is ANY else (f"{_DELETE} AND revision = ?", (*target, write.expected))
        )
    entries = [(term.hex(), listing.order) for listing in content.listings for term in listing.terms]
    values = (content.revision, content.due, msgspec.json.encode(entries).decode(), content.body, *target)
    if isinstance(write.expected, str):
        return _REPLACE, (*values, write.expected)
    return _OVERWRITE if write.expected is ANY else _CREATE, (*values, write.locator, content.service)


def remove(span: Span, limit: int) -> Statement:
    sql = f"DELETE FROM records WHERE id IN (SELECT id {_IN_SPAN} LIMIT ?)"
    return sql, (span.collection, span.low, span.high, limit)


def in_span(columns: str, span: Span, reverse: bool, limit: int) -> Statement:
    sql = f"SELECT {columns} {_IN_SPAN} ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT ?"
    return sql, (span.collection, span.low, span.high, limit)


def scan(selection: Selection, after: tuple[str, str] | None, reverse: bool, offset: int, limit: int) -> Statement:
    where, values = _where(selection)
    beyond, direction = ("<", "DESC") if reverse else (">", "ASC")
    if after:
        where, values = f"(e.position, e.key) {beyond} (?, ?) AND {where}", (*after, *values)
    sql = f"""SELECT r.key, r.revision, r.body, e.position FROM {_JOINED} WHERE {where}
        ORDER BY e.position {direction}, e.key {direction} LIMIT ? OFFSET ?"""
    return sql, (*values, limit, offset)


def count(selection: Selection) -> Statement:
    where, values = _where(selection)
    return f"SELECT count(*) FROM {'entries e' if selection.locator is None else _JOINED} WHERE {where}", values


def due(collection: str, service: str, now: float, after: tuple[float, str] | None, limit: int) -> Statement:
    sql = """SELECT key, revision, body, due FROM records
        WHERE collection = ? AND service = ? AND due <= ? AND (due, key) > (?, ?) ORDER BY due, key LIMIT ?"""
    return sql, (collection, service, now, *(after or (float("-inf"), "")), limit)


def _where(selection: Selection) -> Statement:
    tests = {
        "e.term = ?": selection.term.hex(),
        "e.position >= ?": selection.start,
        "e.position < ?": selection.stop,
        "r.locator = ?": selection.locator,
    }
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given), tuple(given.values())
