"""The answering side of a call that runs on a thread: what its parent asks of it later."""

import time
from contextlib import suppress

from graphnest.approvals import Decisions
from graphnest.context import OPERATOR
from graphnest.discovery.hops import TOKEN_SECONDS
from graphnest.discovery.signals import Signal, Signals
from graphnest.errors import Conflict, NotFound
from graphnest.runs import Runs, Threads


class Parents:
    def __init__(self, signals: Signals, runs: Runs, threads: Threads, decisions: Decisions) -> None:
        self._runs, self._threads, self._decisions = runs, threads, decisions
        signals.handlers |= {"cancel": self._cancel, "erase": self._erase}

    async def _cancel(self, signal: Signal) -> bool:
        """Done once the thread neither runs nor waits. Withdrawing resumes the run, so that comes first."""
        try:
            pause = (await self._threads.get(signal.thread)).pause
            guards = [each.guard for each in pause.interrupts if each.guard] if pause else []
            for approval_id in guards:
                with suppress(Conflict, NotFound):
                    await self._decisions.withdraw(OPERATOR, approval_id)
            queue = (await self._threads.get(signal.thread)).queue
        except NotFound:
            return _cannot_arrive(signal)
        for run in queue:
            with suppress(Conflict, NotFound):
                await self._runs.cancel(signal.thread, run.id)
        if pause and not (guards or queue):
            return await self._erase(signal)  # Nobody will answer its question, and retention spares a paused thread.
        return not (pause or queue)

    async def _erase(self, signal: Signal) -> bool:
        try:
            await self._threads.erase(signal.thread)
        except NotFound:
            return _cannot_arrive(signal)
        return True


def _cannot_arrive(signal: Signal) -> bool:
    """A signal can overtake its call, but only while the call's token is good."""
    return time.time() - signal.sent_at > 2 * TOKEN_SECONDS
