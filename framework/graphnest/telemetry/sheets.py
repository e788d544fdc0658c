"""The stored form of usage: one sheet for each user and day, and one for the whole service."""

from datetime import UTC, datetime

import msgspec

from graphnest.context import Owner
from graphnest.storage import Collection, Index

EVERYONE = Owner("", "\n")
"""The owner of the service's totals. No user has this id."""
ALL_MODELS = ""


class Tally(msgspec.Struct, array_like=True, gc=False):
    """`cost` is in US dollars, and None while no call had a known price."""

    runs: int = 0
    errors: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None

    def add(self, other: "Tally") -> None:
        self.runs += other.runs
        self.errors += other.errors
        self.calls += other.calls
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        if other.cost is not None:
            self.cost = (self.cost or 0.0) + other.cost


Lines = dict[tuple[str, str], Tally]
"""By version and model. A run counts under each model that it used, and once under `ALL_MODELS`."""


class Sheet(msgspec.Struct):
    """`batches` are the latest that were added, so that one whose outcome was unknown is not added twice."""

    day: str
    expires_at: float
    lines: Lines = {}
    batches: list[str] = []


def day_of(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


def add_lines(lines: Lines, more: Lines) -> None:
    for key, tally in more.items():
        lines.setdefault(key, Tally()).add(tally)


BY_DAY = Index[Sheet]("day", order=lambda sheet: sheet.day, system=True)
SHEETS = Collection("usage", Sheet, (BY_DAY,), due=lambda sheet: sheet.expires_at, threaded=False)
