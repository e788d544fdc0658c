"""The approvals that a caller may see."""

import asyncio
from dataclasses import dataclass

from graphnest.approvals import rights
from graphnest.approvals.record import LISTED, Approval, Record, Status, position, term
from graphnest.approvals.store import ApprovalStore
from graphnest.context import Caller
from graphnest.errors import Invalid, NotFound

MAX_PAGE = 200
_MAX_ROUNDS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    status: Status | None = None
    thread_id: str | None = None
    execution_id: str | None = None
    approval_request_id: str | None = None
    tool: str | None = None
    requested_by: str | None = None

    def accepts(self, approval: Approval) -> bool:
        return all(getattr(self, name) in (None, getattr(approval, name)) for name in self.__slots__)


@dataclass(frozen=True, slots=True)
class Page:
    """A page can be short, or empty, and still have a `next_cursor`."""

    approvals: list[Approval]
    next_cursor: str | None


class Inbox:
    def __init__(self, store: ApprovalStore) -> None:
        self._store = store

    async def get(self, caller: Caller, id: str) -> Approval:
        """The approval of this id, or the newest of the execution that has it."""
        found = [record] if (record := await self._store.find(id)) else await self._store.named("execution", id)
        return visible(caller, id, *found).view()

    async def page(self, caller: Caller, wanted: Filter, *, limit: int = 50, cursor: str | None = None) -> Page:
        """Newest first. The cost follows the page, not the number of approvals."""
        if not 1 <= limit <= MAX_PAGE:
            raise Invalid(f"A page has 1 to {MAX_PAGE} approvals.")
        terms, approvals = _terms(caller, wanted), list[Approval]()
        for attempt in range(_MAX_ROUNDS):
            records = await self._before(cursor, terms, size := MAX_PAGE if attempt else limit + 1)
            for record in records:
                if rights.may_see(caller, record) and wanted.accepts(approval := record.view()):
                    if len(approvals) == limit:
                        return Page(approvals, cursor)
                    approvals.append(approval)
                cursor = position(record)
            if len(records) < size:
                return Page(approvals, None)
        return Page(approvals, cursor)

    async def _before(self, cursor: str | None, terms: list[str], size: int) -> list[Record]:
        scans = (self._store.table.system.scan(LISTED, each, stop=cursor, reverse=True, limit=size) for each in terms)
        records = {position(stored.value): stored.value for page in await asyncio.gather(*scans) for stored in page}
        return [records[at] for at in sorted(records, reverse=True)[:size]]


def visible(caller: Caller, id: str, *records: Record | None) -> Record:
    """The first of `records` that `caller` may see. The others do not exist for them."""
    if found := next((record for record in records if record and rights.may_see(caller, record)), None):
        return found
    raise NotFound(f"There is no approval `{id[:80]}`.")


def _terms(caller: Caller, wanted: Filter) -> list[str]:
    if wanted.execution_id:
        return [term("execution", wanted.execution_id)]
    if wanted.approval_request_id:
        return [term("request", wanted.approval_request_id)]
    return [term(*audience, wanted.status or "") for audience in rights.audiences(caller)]
