"""A batch of writes as one `bulkWrite` command, with a true result for each even when a reply is lost."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from pymongo.errors import ServerSelectionTimeoutError

from graphnest.errors import Unavailable
from graphnest.storage.driver import ANY, Span, Write
from graphnest.storage.mongo import documents
from graphnest.storage.mongo.link import TRANSIENT_CODES, Document, Link, Unsettled, refusal

Item = TypeVar("Item", Write, Span)

DURABLE: Document = {"w": "majority", "j": True, "wtimeout": 5000}
_FAST: Document = {"w": 1, "j": False}
_DUPLICATE_KEY = 11000


class _Bulk(Generic[Item]):
    """Sends its items, and again those without a result, until each has one."""

    def __init__(self, link: Link, items: Sequence[Item], operation: Callable[[Item, int], Document]) -> None:
        self._link = link
        self._operation: Callable[[Item, int], Document] = operation
        self._items: Sequence[Item] = items
        self._results: dict[int, bool | Exception] = {}

    async def run(self) -> list[bool | Exception]:
        numbers = range(len(self._items))
        try:
            await self._link.call(self._attempt)
        except Unavailable as error:
            return [self._results.get(number, error) for number in numbers]
        return [self._results[number] for number in numbers]

    async def _attempt(self) -> None:
        await self._advance([number for number in range(len(self._items)) if number not in self._results])
        if len(self._results) < len(self._items):
            raise Unsettled

    async def _advance(self, numbers: list[int]) -> None:
        raise NotImplementedError

    async def _send(self, numbers: list[int], concern: Document) -> dict[int, bool]:
        """Return whether each item applied, for those whose answer is final and meets the write concern."""
        reply = await self._link.admin.command(self._command(numbers, concern))
        if (unmet := reply.get("writeConcernError")) and unmet["code"] not in TRANSIENT_CODES:
            raise refusal(unmet)
        answers = {}
        for answer in () if unmet else reply["cursor"]["firstBatch"]:
            number = numbers[answer["idx"]]
            if answer["ok"] or answer["code"] == _DUPLICATE_KEY:
                answers[number] = bool(answer["ok"] and (answer["n"] or "upserted" in answer))
            elif answer["code"] not in TRANSIENT_CODES:
                self._results[number] = refusal(answer)
        return answers

    def _command(self, numbers: list[int], concern: Document) -> Document:
        names: dict[str, int] = {}
        items = [self._items[number] for number in numbers]
        operations = [self._operation(item, names.setdefault(item.collection, len(names))) for item in items]
        namespaces = [{"ns": f"{self._link.database.name}.{documents.collection_name(name)}"} for name in names]
        return {"bulkWrite": 1, "ops": operations, "nsInfo": namespaces, "ordered": False, "writeConcern": concern}


class Removals(_Bulk[Span]):
    def __init__(self, link: Link, spans: Sequence[Span]) -> None:
        super().__init__(link, spans, lambda span, at: {"delete": at, "filter": documents.in_span(span), "multi": True})

    async def _advance(self, numbers: list[int]) -> None:
        self._results |= await self._send(numbers, DURABLE)


class Writes(_Bulk[Write]):
    """A write whose answer was lost is sent again. If it then matches nothing, it may have met its own first copy,
    and the stored record decides. The resend waited for the majority, so a majority read sees what it saw.
    """

    def __init__(self, link: Link, writes: Sequence[Write], durable: bool) -> None:
        super().__init__(link, writes, documents.operation)
        self._durable = durable
        self._maybe_sent = False

    async def _advance(self, numbers: list[int]) -> None:
        resent, self._maybe_sent = self._maybe_sent, True
        try:
            answers = await self._send(numbers, DURABLE if self._durable or resent else _FAST)
        except ServerSelectionTimeoutError:
            self._maybe_sent = resent
            raise
        for number, applied in answers.items():
            write = self._items[number]
            if not applied and write.content is not None and write.expected is ANY:
                continue  # Two upserts raced to create the record. Sent again, this one replaces it.
            self._results[number] = await self._read_back(write) if resent and not applied else applied

    async def _read_back(self, write: Write) -> bool | Exception:
        found = await find_one(self._link, write.collection, write.key, write.locator, durable=True)
        if write.content is None and (found is None or write.expected is ANY):
            return True
        if found is not None:
            if write.content is not None and write.content.revision in (found["r"], found.get("p")):
                return True
            if write.expected is not None and found.get("p") == write.expected:
                return False  # A revision is replaced only once, and another write did it.
        return Unavailable("The database lost its answer to a write, whose outcome is now unknown.", retry_after=1)


async def find_one(link: Link, collection: str, key: str, locator: str, *, durable: bool) -> Document | None:
    command = {
        "find": documents.collection_name(collection),
        "filter": {"_id": key, "l": locator} if link.sharded else {"_id": key},  # `_id` alone skips the planner.
        "limit": 1,
        "singleBatch": True,
        "readConcern": {"level": "majority" if durable else "local"},
    }
    found: list[Document] = (await link.database.command(command))["cursor"]["firstBatch"]
    return found[0] if found else None
