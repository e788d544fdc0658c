"""How the time of a list grows with the number of threads, on SQLite and on MongoDB.

    python -m benchmarks.thread_lists [--sizes 1000 100000]

It fails if any list is more than twice as slow at the last size as at the first.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from typing import Any

from langgraph.graph import START, MessagesState, StateGraph

from graphnest import AbstractGraphBuilder, Caller, GraphSettings, UniversalGraphModule, module
from graphnest.runs import Threads
from graphnest.testing import TestApp
from tests.support.mongo import ReplicaSet

MAX_GROWTH = 2
REPEATS = 60
KEY = "a-key-for-this-benchmark-only"
ANN, AS_ANN = Caller("ann", trusted=True), {"X-User-Id": "ann"}
SEARCHES: dict[str, dict[str, Any]] = {
    "newest": {},
    "third page": {"offset": 20},
    "last updated": {"sort_by": "updated_at"},
    "common metadata": {"metadata": {"graph_id": "test"}},
    "rare metadata": {"metadata": {"graph_id": "test", "number": 7}},
    "common metadata, last updated": {"metadata": {"graph_id": "test"}, "sort_by": "updated_at"},
    "idle": {"status": "idle"},
    "interrupted": {"status": "interrupted"},
}
LISTS: dict[str, tuple[str, str, dict[str, Any] | None, dict[str, str]]] = {
    **{name: ("POST", "/threads/search", body, AS_ANN) for name, body in SEARCHES.items()},
    "everyone's": ("POST", "/threads/search", {}, {}),
    "runs of a thread": ("GET", "/threads/0/runs", None, AS_ANN),
}


class Quiet(AbstractGraphBuilder[GraphSettings]):
    version = "1.0.0"

    async def build_graph(self) -> StateGraph[Any, Any, Any, Any]:
        return StateGraph(MessagesState).add_node("listen", lambda state: {}).add_edge(START, "listen")


@module(imports=[UniversalGraphModule.for_root(name="test", builders=[Quiet])])
class Listed: ...


async def fill(app: TestApp, size: int) -> None:
    """All threads are one user's, which is the hardest case for that user's lists."""
    threads = app.get(Threads)
    for first in range(0, size, 500):
        numbers = range(first, min(first + 500, size))
        await asyncio.gather(
            *(threads.create(ANN, str(n), metadata={"graph_id": "test", "number": n}) for n in numbers)
        )


async def add_runs(app: TestApp) -> None:
    """Twenty runs on the first thread, and one that pauses on each of the next ten."""
    body = {"assistant_id": "test", "input": {"messages": ["Hello"]}}
    for number in [0] * 20 + list(range(1, 11)):
        given = {**body, "interrupt_before": "*"} if number else body
        (await app.client.post(f"/threads/{number}/runs/wait", json=given, headers=AS_ANN)).raise_for_status()


async def milliseconds(app: TestApp, name: str) -> float:
    """Rows are listed without their state, whose cost would hide that of the index."""
    method, path, body, headers = LISTS[name]
    body = None if body is None else {**body, "select": ["thread_id", "metadata", "status", "updated_at"]}
    started = time.perf_counter()
    response = await app.client.request(method, path, json=body, headers=headers)
    elapsed = time.perf_counter() - started
    if not response.raise_for_status().json():
        raise RuntimeError(f"The list `{name}` is empty, so its time says nothing.")
    return elapsed * 1000


async def measure(database_url: str, sizes: list[int]) -> dict[str, list[float]]:
    """Medians, from one database for each size. They take turns, so other load on the machine hits all alike."""
    async with AsyncExitStack() as stack:
        apps, results = [], {}
        for size in sizes:
            app = TestApp(Listed, database_url=database_url.format(size), env={"GRAPHNEST_API_KEYS": KEY})
            apps.append(await stack.enter_async_context(app))
            await fill(app, size)
            await add_runs(app)
        for name in LISTS:
            rounds = [[await milliseconds(app, name) for app in apps] for _ in range(REPEATS)]
            results[name] = [statistics.median(times) for times in zip(*rounds, strict=True)]
        return results


def report(database: str, sizes: list[int], results: dict[str, list[float]]) -> bool:
    print(f"\n{database + ', median ms':32}", *(f"{size:>9,}" for size in sizes), "   growth")
    for name, times in results.items():
        print(f"{name:32}", *(f"{each:9.2f}" for each in times), f"{times[-1] / times[0]:8.2f}x")
    return all(times[-1] <= MAX_GROWTH * times[0] for times in results.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000])
    sizes = sorted(parser.parse_args().sizes)
    with tempfile.TemporaryDirectory() as folder, ReplicaSet(on_disk=True) as mongo:
        urls = {"SQLite": f"sqlite:///{folder}/lists{{}}.db", "MongoDB": mongo.database_url("lists{}")}
        within = [report(name, sizes, asyncio.run(measure(url, sizes))) for name, url in urls.items()]
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
