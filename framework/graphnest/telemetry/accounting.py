"""Adds up what ended runs spent, and stores it in batches. A crash loses the batch that was not stored yet."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from functools import partial
from itertools import islice

from graphnest.context import Owner
from graphnest.errors import Unavailable
from graphnest.runs import Hooks, Key, Run, RunHook
from graphnest.storage import Scheduler, Storage, Stored
from graphnest.telemetry.erasures import Erasures
from graphnest.telemetry.settings import TelemetrySettings
from graphnest.telemetry.sheets import ALL_MODELS, EVERYONE, SHEETS, Lines, Sheet, Tally, add_lines, day_of

logger = logging.getLogger(__name__)
Batch = dict[tuple[Owner, str], Lines]
_WRITES_AT_ONCE = 100
_REMEMBERED_BATCHES = 32
_STOP_SECONDS = 3


class Accounting(RunHook):
    def __init__(
        self, hooks: Hooks, storage: Storage, scheduler: Scheduler, erasures: Erasures, settings: TelemetrySettings
    ) -> None:
        self._table, self._erasures, self._settings = storage.table(SHEETS), erasures, settings
        self._growing: Batch = {}
        self._leaving: Batch = {}
        self._growing_since: dict[Owner, float] = {}
        self._leaving_since: dict[Owner, float] = {}
        self._batch_id = ""
        self._flushing = asyncio.Lock()
        hooks.add(self)
        scheduler.watch(self._table, self._expire, every=3600)

    def ended(self, key: Key, run: Run) -> None:
        day, lines = day_of(run.ended_at), _lines(run)
        self._growing_since.setdefault(key.owner, run.ended_at)
        for owner in (key.owner, EVERYONE):
            add_lines(self._growing.setdefault((owner, day), {}), lines)

    async def flush(self) -> None:
        """Store all that is added up so far. What fails stays, and goes first the next time."""
        async with self._flushing:
            await self._send()
            self._leaving, self._growing, self._batch_id = self._growing, {}, os.urandom(6).hex()
            self._leaving_since, self._growing_since = self._growing_since, {}
            await self._send()

    def on_start(self) -> None:
        self._timer = asyncio.create_task(self._flush_forever())

    async def on_stop(self) -> None:
        self._timer.cancel()
        try:
            await asyncio.wait_for(self.flush(), _STOP_SECONDS)
        except (Unavailable, TimeoutError):
            logger.warning("The usage of the last runs could not be stored.")

    async def _flush_forever(self) -> None:
        while True:
            await asyncio.sleep(self._settings.usage_flush_seconds)
            try:
                with suppress(Unavailable):
                    await self.flush()
            except Exception:
                logger.exception("Usage could not be stored, and will be tried again.")

    async def _send(self) -> None:
        while some := list(islice(self._leaving, _WRITES_AT_ONCE)):
            for failure in filter(None, await asyncio.gather(*map(self._store, some), return_exceptions=True)):
                raise failure
        if self._leaving_since:
            await self._erasures.repeat(self._leaving_since)
            self._leaving_since = {}

    async def _store(self, key: tuple[Owner, str]) -> None:
        owner, day = key
        await self._table.of(owner).update(day, "", partial(self._added, day, self._leaving[key]))
        del self._leaving[key]

    def _added(self, day: str, lines: Lines, sheet: Sheet | None) -> Sheet | None:
        sheet = sheet or Sheet(day, time.time() + self._settings.usage_retention_days * 86400)
        if self._batch_id in sheet.batches:
            return None
        add_lines(sheet.lines, lines)
        sheet.batches = [*sheet.batches, self._batch_id][-_REMEMBERED_BATCHES:]
        return sheet

    async def _expire(self, stored: Stored[Sheet]) -> None:
        await self._table.of(stored.owner).delete(stored.partition)


def _lines(run: Run) -> Lines:
    errors = int(run.failure is not None)
    total, lines = Tally(), Lines()
    for model_id, spent in run.usage.models.items() if run.usage else ():
        lines[run.version, model_id] = Tally(
            1, errors, spent.calls, spent.input_tokens, spent.output_tokens, spent.cost
        )
        total.add(lines[run.version, model_id])
    total.runs, total.errors = 1, errors
    return lines | {(run.version, ALL_MODELS): total}
