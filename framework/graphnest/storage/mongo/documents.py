"""Records as documents, and the port's operations as filters.

Field names are short, as every document and oplog entry repeats them: `l` is the locator, `r` the revision, `p` the
revision that it replaced, `b` the body, `s` and `d` the service and the due time, and `t:NAME` and `o:NAME` the terms
and the order in an index.
"""

from typing import Any

from graphnest.storage.driver import ANY, Content, Row, Selection, Span, Write
from graphnest.storage.mongo.link import Document

Keys = list[tuple[str, int]]
DUE_KEYS: Keys = [("s", 1), ("d", 1), ("_id", 1)]


def collection_name(collection: str) -> str:
    return f"graphnest_{collection}"


def index_keys(index: str) -> Keys:
    return [(f"t:{index}", 1), (f"o:{index}", 1), ("_id", 1)]


def row(document: Document, position: str = "_id") -> Row:
    return Row(document["_id"], document["r"], document["b"], "" if position == "_id" else document[position])


def operation(write: Write, namespace: int) -> Document:
    """Return the `bulkWrite` operation. It names the shard key, so it goes to one shard."""
    target = {"_id": write.key, "l": write.locator}
    match = {**target, "r": write.expected} if isinstance(write.expected, str) else target
    if write.content is None:
        return {"delete": namespace, "filter": match}
    document = target | _fields(write.content)
    if write.expected is None:
        return {"insert": namespace, "document": document}
    if write.expected is not ANY:
        document["p"] = write.expected
    return {"update": namespace, "filter": match, "updateMods": document, "upsert": write.expected is ANY}


def in_span(span: Span) -> Document:
    return {"_id": {"$gte": span.low, "$lt": span.high}, **_on_shard(span.locator)}


def selected(selection: Selection) -> Document:
    match: Document = {f"t:{selection.index}": selection.term, **_on_shard(selection.locator)}
    bounds = {test: text for test, text in (("$gte", selection.start), ("$lt", selection.stop)) if text is not None}
    return match | {f"o:{selection.index}": bounds} if bounds else match


def beyond(match: Document, field: str, after: tuple[Any, str] | None, reverse: bool) -> Document:
    """Narrow `match` to what follows a cursor. Each branch is one stretch of the index, so no entry is skipped over."""
    if after is None:
        return match
    test, (position, key) = "$lt" if reverse else "$gt", after
    branches = ({field: position, "_id": {test: key}}, {field: {test: position}})
    return {"$or": [{"$and": [match, branch]} for branch in branches]}


def _on_shard(locator: str | None) -> Document:
    return {} if locator is None else {"l": locator}


def _fields(content: Content) -> Document:
    fields: Document = {"r": content.revision, "b": content.body}
    if content.due is not None:
        fields["s"], fields["d"] = content.service, content.due
    for listing in content.listings:
        fields[f"t:{listing.index}"], fields[f"o:{listing.index}"] = listing.terms, listing.order
    return fields
