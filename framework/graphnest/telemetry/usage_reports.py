"""Usage, grouped: everyone's for the operator, and their own for anyone else."""

from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal

import msgspec

from graphnest.context import Caller, Owner
from graphnest.errors import Invalid
from graphnest.storage import Handle, Storage, Stored, SystemHandle
from graphnest.telemetry.accounting import Accounting
from graphnest.telemetry.sheets import ALL_MODELS, BY_DAY, EVERYONE, SHEETS, Sheet, Tally

Grouping = Literal["user", "model", "version", "day"]
DEFAULT_DAYS = 30
MAX_SHEETS = 500_000
_PAGE = 1000


class UsageReports:
    def __init__(self, storage: Storage, accounting: Accounting) -> None:
        self._table, self._accounting = storage.table(SHEETS), accounting

    async def report(
        self, caller: Caller, group_by: Grouping, since: date | None, until: date | None, limit: int, offset: int = 0
    ) -> dict[str, Any]:
        """Days are UTC, and both ends count. Groups come by day, or else the costliest first."""
        until = until or datetime.now(UTC).date()
        since = since or until - min(timedelta(DEFAULT_DAYS - 1), until - date.min)
        if since > until:
            raise Invalid("`since` is after `until`.")
        await self._accounting.flush()
        total, groups = await self._added_up(self._source(caller, group_by), group_by, since, until)
        ordered = sorted(groups, key=None if group_by == "day" else lambda group: (_weight(groups[group]), group))
        names = ("tenant_id", "user_id") if group_by == "user" else (group_by,)
        rows = [dict(zip(names, group, strict=True)) | _shown(groups[group]) for group in ordered[offset:][:limit]]
        return {"group_by": group_by, "since": since, "until": until, "total": _shown(total), "groups": rows}

    def _source(self, caller: Caller, group_by: Grouping) -> Handle[Sheet] | SystemHandle[Sheet]:
        if not caller.is_operator:
            return self._table.of(caller.owner)
        return self._table.system if group_by == "user" else self._table.of(EVERYONE)

    async def _added_up(
        self, source: Handle[Sheet] | SystemHandle[Sheet], group_by: Grouping, since: date, until: date
    ) -> tuple[Tally, dict[tuple[str, ...], Tally]]:
        total, groups = Tally(), defaultdict[tuple[str, ...], Tally](Tally)
        async for stored in _sheets(source, since, until):
            if group_by == "user" and stored.owner == EVERYONE:
                continue
            for (version, model), tally in stored.value.lines.items():
                if model == ALL_MODELS:
                    total.add(tally)
                if (model != ALL_MODELS) == (group_by == "model"):
                    groups[_group(group_by, stored.owner, stored.value.day, version, model)].add(tally)
        return total, groups


async def _sheets(
    source: Handle[Sheet] | SystemHandle[Sheet], since: date, until: date
) -> AsyncIterator[Stored[Sheet]]:
    start, stop, cursor = since.isoformat(), f"{until.isoformat()}+", None
    if isinstance(source, SystemHandle) and await source.scan(
        BY_DAY, start=start, stop=stop, offset=MAX_SHEETS, limit=1
    ):
        raise Invalid(f"A report by user covers up to {MAX_SHEETS} user-days. Ask for fewer days.")
    while page := await source.scan(BY_DAY, start=start, stop=stop, after=cursor, limit=_PAGE):
        for stored in page:
            yield stored
        cursor = page[-1].cursor


def _group(group_by: Grouping, owner: Owner, day: str, version: str, model: str) -> tuple[str, ...]:
    return owner if group_by == "user" else ({"day": day, "version": version, "model": model}[group_by],)


def _weight(tally: Tally) -> tuple[float, int, int]:
    return -(tally.cost or 0), -tally.input_tokens - tally.output_tokens, -tally.runs


def _shown(tally: Tally) -> dict[str, Any]:
    return msgspec.structs.asdict(tally) | {"total_tokens": tally.input_tokens + tally.output_tokens}
