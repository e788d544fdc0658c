"""The answering side of a call that runs on a thread: what its parent asks of it later, and is told."""

import time
from contextlib import suppress

from graphnest.discovery.hops import TOKEN_SECONDS
from graphnest.discovery.signals import Signal, Signals
from graphnest.errors import Conflict, NotFound
from graphnest.runs import Runs, Threads


class Parents:
    def __init__(self, signals: Signals, runs: Runs, threads: Threads) -> None:
        self._runs, self._threads = runs, threads
        signals.handlers |= {"cancel": self._cancel, "erase": self._erase}

    async def _cancel(self, signal: Signal) -> bool:
        try:
            thread = await self._threads.get(signal.child)
        except NotFound:
            return _cannot_arrive(signal)
        for run in thread.queue:
            with suppress(Conflict, NotFound):
                await self._runs.cancel(signal.child, run.id)
        return not thread.queue

    async def _erase(self, signal: Signal) -> bool:
        try:
            await self._threads.erase(signal.child)
        except NotFound:
            return _cannot_arrive(signal)
        return True


def _cannot_arrive(signal: Signal) -> bool:
    """A signal can overtake its call, but only while the call's token is good."""
    return time.time() - signal.sent_at > 2 * TOKEN_SECONDS
