"""The port's operations as SQL. Only fixed text is interpolated; every value is a parameter."""

from typing import Any

import msgspec

from graphnest.storage.driver import ANY, Selection, Span, Write

Statement = tuple[str, tuple[Any, ...]]

_PUT = "INSERT INTO puts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_ROW = "r.key, r.revision, (SELECT substr(body, 1, r.size) FROM slots WHERE id = r.slot)"
_DELETE = "DELETE FROM records WHERE collection = ? AND key = ?"
_IN_SPAN = "FROM records r WHERE collection = ? AND key >= ? AND key < ?"
_JOINED = "entries e CROSS JOIN records r ON r.id = e.record"


def get(collection: str, key: str) -> Statement:
    return f"SELECT {_ROW} FROM records r WHERE collection = ? AND key = ?", (collection, key)


def write(write: Write) -> Statement:
    content, target = write.content, (write.collection, write.key)
    if content is None:
        if write.expected is ANY:
            return _DELETE, target
        return f"{_DELETE} AND revision = ?", (*target, write.expected)
    expected = None if write.expected is ANY else "absent" if write.expected is None else write.expected
    entries = [(term.hex(), listing.order) for listing in content.listings for term in listing.terms]
    fields = (content.service, content.revision, content.due, msgspec.json.encode(entries).decode())
    return _PUT, (expected, *target, write.locator, *fields, len(content.body), _padded(content.body))


def remove(span: Span, limit: int) -> Statement:
    sql = f"DELETE FROM records WHERE id IN (SELECT id {_IN_SPAN} LIMIT ?)"
    return sql, (span.collection, span.low, span.high, limit)


def in_span(span: Span, reverse: bool, limit: int, columns: str = _ROW) -> Statement:
    sql = f"SELECT {columns} {_IN_SPAN} ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT ?"
    return sql, (span.collection, span.low, span.high, limit)


def scan(selection: Selection, after: tuple[str, str] | None, reverse: bool, offset: int, limit: int) -> Statement:
    where, values = _where(selection)
    beyond, direction = ("<", "DESC") if reverse else (">", "ASC")
    if after:
        where, values = f"(e.position, e.key) {beyond} (?, ?) AND {where}", (*after, *values)
    sql = f"""SELECT {_ROW}, e.position FROM {_JOINED} WHERE {where}
        ORDER BY e.position {direction}, e.key {direction} LIMIT ? OFFSET ?"""
    return sql, (*values, limit, offset)


def count(selection: Selection) -> Statement:
    where, values = _where(selection)
    return f"SELECT count(*) FROM {'entries e' if selection.locator is None else _JOINED} WHERE {where}", values


def due(collection: str, service: str, now: float, after: tuple[float, str] | None, limit: int) -> Statement:
    sql = f"""SELECT {_ROW}, due FROM records r
        WHERE collection = ? AND service = ? AND due <= ? AND (due, key) > (?, ?) ORDER BY due, key LIMIT ?"""
    return sql, (collection, service, now, *(after or (float("-inf"), "")), limit)


def _padded(body: bytes) -> bytes:
    """Pad to a slot's capacity. There are four for each doubling of size, so that vacant slots find new bodies."""
    step = max(64, 1 << len(body).bit_length() >> 3)
    return body + bytes(-len(body) % step)


def _where(selection: Selection) -> Statement:
    tests = {
        "e.term = ?": selection.term.hex(),
        "e.position >= ?": selection.start,
        "e.position < ?": selection.stop,
        "r.locator = ?": selection.locator,
    }
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given), tuple(given.values())
