"""What waiting approvals cost a server, on SQLite and on MongoDB.

    python -m benchmarks.waiting [--sizes 100 10000] [--repeats 50]

Each waiting approval has a thread and a button of its own. It fails if the last size takes 20 MB more resident memory
than the first, or if the inbox, a decision or a click is more than twice as slow.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

import httpx

from benchmarks.contestants.process import Process, resident_bytes_of
from tests.support.mongo import ReplicaSet
from tests.support.ports import free_port

MAX_ADDED_MB, MAX_GROWTH, CLIENTS = 20, 2, 8
KEY = "a-key-for-this-benchmark-only"
CUSTOMER, MANAGER = {"X-User-Id": "customer"}, {"X-User-Id": "approver", "X-Roles": "manager"}
MEMORY = "resident MB"


async def answered(request: Awaitable[httpx.Response]) -> Any:
    return (await request).raise_for_status().json()


async def timed(request: Awaitable[httpx.Response]) -> float:
    began = time.perf_counter()
    await answered(request)
    return (time.perf_counter() - began) * 1000


async def add_one(client: httpx.AsyncClient) -> Any:
    body = {"message": "Refund my order.", "thread_id": uuid.uuid4().hex}
    return await answered(client.post("/generate", json=body, headers=CUSTOMER))


async def add(client: httpx.AsyncClient, count: int) -> None:
    async def work(share: range) -> None:
        for _ in share:
            await add_one(client)

    await asyncio.gather(*(work(range(number, count, CLIENTS)) for number in range(CLIENTS)))


async def sample(client: httpx.AsyncClient) -> dict[str, float]:
    """Times on one more thread, which is then finished, so that the number that wait stays the same."""
    reply = await add_one(client)
    click, decision = {"token": reply["buttons"][0]["token"]}, f"/approvals/{reply['approvals'][0]['id']}/decision"
    times = {
        "inbox ms": await timed(client.get("/approvals?status=pending", headers=MANAGER)),
        "click ms": await timed(client.post("/callback", json=click, headers=CUSTOMER)),
        "decision ms": await timed(client.post(decision, json={"decision": "approved"}, headers=MANAGER)),
    }
    run_id = (await answered(client.get(decision.removesuffix("/decision"))))["resume_run_id"]
    await answered(client.get(f"/threads/{reply['thread_id']}/runs/{run_id}/join", headers=CUSTOMER))
    return times


async def measure(port: int, pid: int, sizes: list[int], repeats: int) -> list[dict[str, float]]:
    results, url = [], f"http://127.0.0.1:{port}"
    async with httpx.AsyncClient(base_url=url, headers={"X-API-Key": KEY}, timeout=60, trust_env=False) as client:
        await sample(client)
        for before, size in zip([0, *sizes], sizes, strict=False):
            await add(client, size - before)
            samples = [await sample(client) for _ in range(repeats)]
            waiting = (await answered(client.get("/versions")))["versions"][0]["waiting"]
            if waiting != size:
                raise RuntimeError(f"{waiting} threads wait, not {size}.")
            medians = {name: statistics.median(each[name] for each in samples) for name in samples[0]}
            results.append({MEMORY: resident_bytes_of(pid) / 2**20, **medians})
    return results


def run(database_url: str, folder: Path, sizes: list[int], repeats: int) -> list[dict[str, float]]:
    port = free_port()
    command = [sys.executable, "-m", "graphnest", "serve", "tests.support.refunds:RefundsModule", "--port", str(port)]
    variables = {"GRAPHNEST_DATABASE_URL": database_url, "GRAPHNEST_API_KEYS": KEY}
    with Process(command, folder, variables, port, "/ready") as server:
        return asyncio.run(measure(port, server.pid, sizes, repeats))


def report(database: str, sizes: list[int], results: list[dict[str, float]]) -> bool:
    print(f"\n{database + ', waiting':20}", *(f"{size:>9,}" for size in sizes))
    first, last = results[0], results[-1]
    for name in first:
        print(f"{name:20}", *(f"{each[name]:9.1f}" for each in results))
    as_fast = all(last[name] <= MAX_GROWTH * first[name] for name in first if name != MEMORY)
    return as_fast and last[MEMORY] - first[MEMORY] < MAX_ADDED_MB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--repeats", type=int, default=50)
    options = parser.parse_args()
    sizes = sorted(options.sizes)
    with tempfile.TemporaryDirectory() as folder, ReplicaSet(on_disk=True) as mongo:
        urls = {"SQLite": f"sqlite:///{folder}/waiting.db", "MongoDB": mongo.database_url("waiting")}
        within = [report(name, sizes, run(url, Path(folder), sizes, options.repeats)) for name, url in urls.items()]
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
