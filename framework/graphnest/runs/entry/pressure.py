"""Back-pressure: how fast one user may ask, and how much may wait."""

import time

from cachetools import TLRUCache

from graphnest.context import Caller, Owner
from graphnest.errors import RateLimited, Unavailable
from graphnest.runs.settings import RunSettings
from graphnest.runs.state.store import ThreadStore
from graphnest.runs.state.thread import BY_LOAD

_MINUTE = 60.0
_TRACKED_USERS = 100_000


class Pressure:
    """Rates are counted on each replica, so they cost no round trip."""

    def __init__(self, settings: RunSettings, threads: ThreadStore) -> None:
        self._settings = settings
        self._threads = threads
        # Each user's bucket is the time at which it will be full again, and is forgotten then.
        self._full_at: TLRUCache[Owner, float] = TLRUCache(_TRACKED_USERS, lambda _owner, full_at, _now: full_at)
        self._queued = 0
        self._counted_at = float("-inf")

    def count_request(self, caller: Caller) -> None:
        settings = self._settings
        limit = settings.backend_user_runs_per_minute if caller.trusted else settings.user_runs_per_minute
        if limit is None or caller.is_operator:
            return
        now = time.monotonic()
        full_at = self._full_at.get(caller.owner, now) + _MINUTE / limit
        if (wait := full_at - now - _MINUTE) > 1e-6:
            raise RateLimited(f"A user may start {limit} runs a minute.", retry_after=wait)
        self._full_at[caller.owner] = full_at

    async def make_room(self) -> None:
        """Called when no slot is free. Refuses a run if the service's queue is full too."""
        if time.monotonic() - self._counted_at > 1:
            self._counted_at = time.monotonic()
            self._queued = await self._threads.table.system.count(BY_LOAD, "queued")
        if self._queued >= self._settings.max_queued_runs:
            raise Unavailable("The service is at capacity.", code="overloaded", retry_after=1)
        self._queued += 1
