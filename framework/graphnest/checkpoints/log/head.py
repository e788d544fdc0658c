"""The part of a log that the thread's document holds, and so commits."""

from msgspec import Struct


class PageRef(Struct, frozen=True, array_like=True):
    """Where a page is. `time` is the epoch second of the newest frame in it or before it."""

    number: int
    epoch: int
    token: str
    chunks: int
    time: int

    def ids(self) -> list[str]:
        return [f"{page_prefix(self.number)}{self.epoch}.{self.token}.{chunk}" for chunk in range(self.chunks)]


class Head(Struct, frozen=True, array_like=True):
    """A whole log: its newest frames, compressed, and the newest page of the chain before them. `Head()` is empty."""

    token: str = ""  # differs with every seal
    tail: tuple[bytes, ...] = ()
    page: PageRef | None = None
    next_page: int = 0
    first_page: int = 0  # pages before it were replaced by a rewrite
    generation_page: int = 0  # the newest page that opens a generation


def page_prefix(number: int) -> str:
    return f"{number:010}."
