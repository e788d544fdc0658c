"""Fires due crons. Every replica may do so: a tick's stored run id makes all their submissions one run."""

import logging
import time

from graphnest.crons.cron import CRONS, Cron
from graphnest.errors import GraphnestError, Unavailable
from graphnest.runs import Hooks, RunHook, Runs
from graphnest.storage import Scheduler, Storage, Stored

logger = logging.getLogger(__name__)


class Ticker(RunHook):
    """Ticks that were missed while no replica ran are made up for by one run."""

    def __init__(self, storage: Storage, scheduler: Scheduler, runs: Runs, hooks: Hooks) -> None:
        self._table, self._scheduler, self._runs = storage.table(CRONS), scheduler, runs
        self._serving = False
        scheduler.watch(self._table, self._tick)
        hooks.add(self)

    async def serving(self, address: tuple[str, int] | None) -> None:
        self._serving = True

    async def draining(self) -> None:
        self._serving = False

    async def _tick(self, stored: Stored[Cron]) -> None:
        if not self._serving:
            return
        cron = stored.value
        await self._submit(cron)

        def advance(current: Cron | None) -> Cron | None:
            return current.advanced(time.time()) if current and current.run_id == cron.run_id else None

        latest = await self._table.of(stored.owner).update(stored.partition, stored.id, advance)
        if latest and latest.value.next_at:
            self._scheduler.wake(self._table, latest.value.next_at)

    async def _submit(self, cron: Cron) -> None:
        """An outage leaves the tick due. A refusal, such as a busy thread's, skips it."""
        try:
            await self._runs.submit(cron.caller, cron.request())
        except Unavailable:
            raise
        except GraphnestError as refusal:
            logger.warning("A tick of cron %s was refused: %s", cron.id, refusal.message)
