"""graphnest's resident memory over many runs."""

import sys
from itertools import count
from typing import cast

from pydantic import Field

from benchmarks.contestants.arena import open_arena
from benchmarks.contestants.service import Hosted
from benchmarks.load.crowd import crowd
from benchmarks.results import Document
from benchmarks.workloads import Load

_READINGS = 20


class Memory(Document):
    workload: str
    resident_mb: dict[int, float] = Field(default_factory=dict)
    """By the number of runs so far."""

    def markdown(self) -> str:
        """Bounded caches fill first, so the second half is what shows a leak."""
        points = list(self.resident_mb.items())
        (runs_then, then), (runs_now, now) = points[(len(points) - 1) // 2], points[-1]
        rows = [f"| {runs:,} | {size:.1f} |" for runs, size in points]
        growth = f"{now - then:+.1f} MB, or {1e6 * (now - then) / (runs_now - runs_then):+,.0f} bytes a run"
        ending = f"From run {runs_then:,} to run {runs_now:,} of `{self.workload}`: {growth}."
        return "\n".join(["| runs | resident MB |", "|--:|--:|", *rows, "", ending, ""])


async def watch_memory(name: str, load: Load, runs: int) -> Memory:
    memory, done = Memory(workload=name), count(1)
    marks = {runs * step // _READINGS for step in range(1, _READINGS + 1)}
    with open_arena() as arena:
        async with arena.enter("graphnest", load.graph) as service:

            def read(number: int) -> None:
                memory.resident_mb[number] = size = cast(Hosted, service).resident_bytes() / 1e6
                print(f"{number:,} runs: {size:.1f} MB", file=sys.stderr)

            def go_on(_: object) -> bool:
                if (number := next(done)) in marks:
                    read(number)
                return number < runs

            read(0)
            await crowd(service, load.graph, load.route, load.clients, load.wish, go_on)
    return memory
