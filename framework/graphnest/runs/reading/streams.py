"""A run's events, each once and in order, from whichever replica has them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from graphnest.context import Event
from graphnest.runs.execution.attempt import Attempt
from graphnest.runs.execution.recorder import Batch, EventLog, Position
from graphnest.runs.execution.ticket import Ticket
from graphnest.runs.reading.outcomes import Outcomes
from graphnest.runs.state.run import Run
from graphnest.runs.state.store import ThreadStore
from graphnest.runs.state.thread import Thread

START: Position = (0, 0)
GAP = Event("gap")


class _Cursor:
    """The position of the next event that the reader needs."""

    def __init__(self, position: Position) -> None:
        self.position = position

    def take(self, start: Position, events: list[Event]) -> list[Batch]:
        """The part of a batch that is new, after a gap if events before it are missing."""
        epoch, first = start
        if epoch < self.position[0]:
            return []
        wanted = self.position[1] if epoch == self.position[0] else 0
        self.position = epoch, max(wanted, first + len(events))
        if first > wanted:
            return [((epoch, first - 1), [GAP]), (start, events)] if events else [((epoch, first - 1), [GAP])]
        return [((epoch, wanted), fresh)] if (fresh := events[wanted - first :]) else []


class Streams:
    def __init__(self, outcomes: Outcomes, events: EventLog, threads: ThreadStore) -> None:
        self._outcomes, self._events, self._threads = outcomes, events, threads

    async def follow(self, ticket: Ticket, start: Position = START) -> AsyncGenerator[Batch]:
        """Batches of events from `start` until the run ends, each after the position of its first event."""
        cursor, followed = _Cursor(start), None
        async with aclosing(self._outcomes.polls(ticket)) as polls:
            while True:
                if (attempt := ticket.attempt) and attempt is not followed:
                    followed = attempt
                    async with aclosing(self._live(ticket, attempt, cursor)) as batches:
                        async for batch in batches:
                            yield batch
                    if await self._outcomes.local(ticket):
                        return
                thread, run = await anext(polls)
                if ticket.attempt is not followed:
                    continue
                async for batch in self._remote(ticket, thread, run, cursor):
                    yield batch
                if run is None or run.shown_status == "interrupted":
                    return

    async def _live(self, ticket: Ticket, attempt: Attempt, cursor: _Cursor) -> AsyncGenerator[Batch]:
        channel = attempt.context.events
        attempt.is_awaited = True
        with channel.reader(cursor.position[1] if cursor.position[0] == attempt.epoch else 0) as reader:
            try:
                if channel.first > reader.position or attempt.run.attempts > 1:
                    async for batch in self._stored(ticket, cursor):
                        yield batch
                while (read := await reader.read())[1]:
                    for batch in cursor.take((attempt.epoch, read[0]), read[1]):
                        yield batch
            finally:
                if not channel.closed:
                    # The client went away, and may come back through any replica.
                    attempt.is_awaited = False
                    attempt.record()

    async def _remote(
        self, ticket: Ticket, thread: Thread | None, run: Run | None, cursor: _Cursor
    ) -> AsyncGenerator[Batch]:
        if run and run.streaming.modes and not run.streaming.stored and not (run.home and run.status == "pending"):
            await self._ask_to_store(ticket)
        if run is None or run.attempts:
            async for batch in self._stored(ticket, cursor):
                yield batch
        if thread and run is None and (ended := await self._outcomes.find(ticket.key, thread, ticket.run.id)):
            for batch in cursor.take(ended.last_event, []):
                yield batch

    async def _stored(self, ticket: Ticket, cursor: _Cursor) -> AsyncGenerator[Batch]:
        while page := await self._events.read(ticket.key, ticket.run.id, cursor.position):
            for start, events in page:
                for batch in cursor.take(start, events):
                    yield batch

    async def _ask_to_store(self, ticket: Ticket) -> None:
        async def flag(thread: Thread | None) -> Thread | None:
            if thread is None or (run := thread.queued(ticket.run.id)) is None:
                return None
            return thread.with_run(replace(run, streaming=replace(run.streaming, stored=True)), check_at=0.0)

        await self._threads.change(ticket.key, flag, durable=lambda _: False)
