"""Finding a run that was started without a thread by its id alone."""

import heapq
from contextlib import suppress
from uuid import UUID

from graphnest.context import Owner
from graphnest.errors import NotFound
from graphnest.runs.execution.ticket import Ticket
from graphnest.runs.runs import Runs
from graphnest.runs.state.store import ThreadStore
from graphnest.runs.state.thread import BY_CREATION, HIDDEN, Key
from graphnest.storage import sortable

_SCANNED = 1000
_TRIED = 8


class StatelessRuns:
    """Such a run's thread gets its time-ordered id just before the run does, and is created just after."""

    def __init__(self, runs: Runs, threads: ThreadStore) -> None:
        self._runs, self._threads = runs, threads

    async def join(self, owner: Owner, run_id: str) -> Ticket:
        for thread_id in await self._candidates(owner, run_id):
            with suppress(NotFound):
                return await self._runs.join(Key(owner, thread_id), run_id)
        raise NotFound(f"There is no stateless run `{run_id[:80]}`. For a run on a thread, name the thread.")

    async def _candidates(self, owner: Owner, run_id: str) -> list[str]:
        try:
            start = sortable((UUID(run_id).int >> 80) / 1000 - 0.001)
        except ValueError:
            return []
        own = self._threads.table.of(owner)
        pages = [await own.scan(BY_CREATION, term, start=start, limit=_SCANNED) for term in (HIDDEN, "")]
        return heapq.nlargest(_TRIED, (row.partition for page in pages for row in page if row.partition < run_id))
