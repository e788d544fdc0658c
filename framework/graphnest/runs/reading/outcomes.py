"""Waiting for a run, wherever it runs."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from graphnest.errors import Gone, NotFound, Unavailable
from graphnest.graphs import Graph, Versions, config_of
from graphnest.runs.execution.ticket import Ticket
from graphnest.runs.execution.worker import Worker
from graphnest.runs.reply import Outcome
from graphnest.runs.saving.access import LogAccess
from graphnest.runs.state import records
from graphnest.runs.state.run import Run
from graphnest.runs.state.store import ThreadStore
from graphnest.runs.state.thread import Key, Thread

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.02, 0.25


async def graph_of(versions: Versions, thread: Thread, label: str = "") -> Graph:
    """The graph that reads the thread's state."""
    version = versions.reader(label or thread.version)
    if version.is_shaped and thread.shape_settings and version.label == thread.version:
        return await version.graph_for(version.thaw(thread.shape_settings))
    return version.graph


class Outcomes:
    def __init__(self, threads: ThreadStore, access: LogAccess, worker: Worker, versions: Versions) -> None:
        self._threads, self._access, self._worker, self._versions = threads, access, worker, versions

    async def find(self, key: Key, thread: Thread, run_id: str) -> Run | None:
        if run := thread.queued(run_id):
            return run
        with self._access.borrowed(key, thread) as log:
            return await records.ended_run(log, run_id)

    async def wait(self, ticket: Ticket) -> Outcome:
        """The run's outcome, once no crash or failover can take it back."""
        if outcome := await self.local(ticket):
            return outcome
        async for thread, run in self.polls(ticket):
            if outcome := await self.local(ticket):
                return outcome
            if run and run.shown_status == "interrupted":
                return Outcome(ticket.key.thread_id, run)
            if run is None and (outcome := await self._stored(ticket, thread)):
                return outcome
        raise AssertionError("Polling only ends by raising.")

    async def polls(self, ticket: Ticket) -> AsyncGenerator[tuple[Thread | None, Run | None]]:
        """The thread, and the run while it is queued: at once, after each local change, and by polling."""
        key, delay = ticket.key, _FIRST_POLL_SECONDS
        while True:
            if self._worker.stopped:
                message = "This replica is shutting down. The run goes on: join it, or repeat the request with its key."
                raise Unavailable(message, code="draining", retry_after=1, **_ids(ticket))
            changed, ticket.polled_at = self._threads.signal(key), time.monotonic()
            thread = await self._read(ticket)
            run = thread.queued(ticket.run.id) if thread else None
            if thread and run and self._worker.could_start(thread):
                # A reader that goes away must not cut a claim short, which would hold the thread for a whole lease.
                await asyncio.shield(self._worker.advance(key))
            yield thread, run
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), delay)
            streaming = run is not None and run.status == "running" and run.streaming.stored
            delay = min(delay * 1.5, 3 * _FIRST_POLL_SECONDS if streaming else _LAST_POLL_SECONDS)

    async def rebuild(self, key: Key, thread: Thread, run: Run) -> Outcome:
        """An ended run's outcome, read from the checkpoint at which it ended."""
        if run.status not in ("success", "waiting"):
            return Outcome(key.thread_id, run)
        graph = await graph_of(self._versions, thread, run.version)
        with self._access.reading(key, thread) as log:
            state = await graph.state(config_of(key.thread_id))
            if state.config["configurable"].get("checkpoint_id") != run.last_checkpoint_id:
                state = await graph.state(config_of(key.thread_id, run.last_checkpoint_id))
            if state.metadata is None and run.last_checkpoint_id:
                raise Gone("The run succeeded, but the checkpoint that held its result was pruned.")
            return Outcome.of(key.thread_id, run, graph, state.values, await records.outputs(log, run))

    async def local(self, ticket: Ticket) -> Outcome | None:
        """The outcome of the ticket's attempt on this replica, if there is one and it ends the run."""
        if (attempt := ticket.attempt) is None:
            return None
        attempt.is_awaited = True
        return await asyncio.shield(attempt.result)

    async def _stored(self, ticket: Ticket, seen: Thread | None) -> Outcome | None:
        if seen is None:
            raise _lost_run() if ticket.attempt and ticket.attempt.vanished else _lost_thread(ticket)
        thread = await self._read(ticket, durable=True)
        if thread is None or thread.epoch < seen.epoch or thread.queued(ticket.run.id):
            return None
        if (run := await self.find(ticket.key, thread, ticket.run.id)) is None:
            raise _lost_run()
        return await self.rebuild(ticket.key, thread, run)

    async def _read(self, ticket: Ticket, *, durable: bool = False) -> Thread | None:
        try:
            return await self._threads.get(ticket.key, durable=durable)
        except Unavailable as error:
            message = f"{error.message} The run may still finish."
            raise Unavailable(message, retry_after=error.retry_after or 1, **_ids(ticket)) from None


def _lost_run() -> Unavailable:
    return Unavailable("The database lost the run before it was acknowledged. Send it again.", retry_after=1)


def _lost_thread(ticket: Ticket) -> NotFound:
    return NotFound("The run's thread is gone: it was erased, or never stored.", **_ids(ticket))


def _ids(ticket: Ticket) -> dict[str, Any]:
    return {"run_id": ticket.run.id, "thread_id": ticket.key.thread_id}
