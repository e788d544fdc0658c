"""A run's one event channel, which every protocol reads."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import msgspec

KEPT_BYTES = 2 << 20
"""Events that every reader has seen are kept up to this size, for clients that rejoin."""
UNREAD_BYTES = 64 << 20
"""A reader that falls further behind than this gets a gap."""
_EVENT_OVERHEAD = 100


class Source(msgspec.Struct, frozen=True, array_like=True):
    """The message that a token belongs to. `metadata` is LangGraph's, as JSON; `internal` keeps it from end users."""

    message_id: str
    node: str
    metadata: bytes
    internal: bool = False


class Event(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One thing that happened. It is encoded when published, so later edits to the state cannot change it.

    | kind | holds |
    |---|---|
    | `token` | `text` and `source`: plain text from a model |
    | `messages` | `data`, `source`, and any answer `text` in it: every other chunk, or a whole message |
    | `tool`, `note`, `reset`, `gap`, or a LangGraph stream mode | `data` |
    """

    kind: str
    data: bytes = b"{}"
    text: str = ""
    source: Source | None = None
    namespace: tuple[str, ...] = ()


class Reader:
    """A position in a channel."""

    def __init__(self, channel: "Channel", position: int) -> None:
        self._channel = channel
        self.position = position

    async def read(self) -> tuple[int, list[Event]]:
        """Wait for events and return all there are, after the number of the first; none once the channel is closed.

        The number is past the reader's position when events were dropped.
        """
        channel = self._channel
        while self.position >= channel.count and not channel.closed:
            await channel.changed.wait()
        first, events = channel.since(self.position)
        self.position = first + len(events)
        return first, events


class Channel:
    """Numbered events in bounded memory. Publishing never waits, and happens on the event loop."""

    def __init__(self) -> None:
        self.count = 0
        self.closed = False
        self.size = 0
        self.changed = asyncio.Event()
        self._events: deque[Event] = deque()
        self._readers: list[Reader] = []

    @property
    def first(self) -> int:
        """The number of the oldest event that is still kept."""
        return self.count - len(self._events)

    def publish(self, event: Event) -> None:
        if self.closed:
            return
        self._events.append(event)
        self.count += 1
        self.size += _size(event)
        if self.size > KEPT_BYTES:
            self._trim()
        self._wake()

    def close(self) -> None:
        self.closed = True
        self._wake()

    def since(self, position: int) -> tuple[int, list[Event]]:
        wanted = max(0, min(self.count - position, len(self._events)))
        events = list(islice(reversed(self._events), wanted))
        events.reverse()
        return self.count - wanted, events

    @contextmanager
    def reader(self, position: int = 0) -> Iterator[Reader]:
        reader = Reader(self, position)
        self._readers.append(reader)
        try:
            yield reader
        finally:
            self._readers.remove(reader)

    def _wake(self) -> None:
        self.changed.set()
        self.changed.clear()

    def _trim(self) -> None:
        unread = self.count - min((reader.position for reader in self._readers), default=self.count)
        while len(self._events) > 1 and self.size > (KEPT_BYTES if len(self._events) > unread else UNREAD_BYTES):
            self.size -= _size(self._events.popleft())


def _size(event: Event) -> int:
    return len(event.data) + len(event.text) + _EVENT_OVERHEAD
