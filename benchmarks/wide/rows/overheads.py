"""What auth and the metrics cost: the same turn under each, to be read against `api-key`, and a scrape."""

import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, partial

import jwt
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.wide.databases import in_bulk
from benchmarks.wide.services import receipt, receipts
from benchmarks.wide.stage import KEY, LOOK_UP, Group, Row, Stage
from benchmarks.wide.timing import Probe, Stopwatch, expect
from graphnest import Provider
from graphnest.telemetry import Metrics
from graphnest.testing import TestApp

Credentials = Callable[[str], dict[str, str]]
_SECRET = "a secret for this benchmark only, of 32 bytes or more"
_USUAL_USERS, _REPEATS = 10, 30


class NoMetrics(Metrics):
    """It adds no hook to runs, and counts no request."""

    def __init__(self) -> None: ...

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None: ...


def _api_key(user: str) -> dict[str, str]:
    return {"X-API-Key": KEY, "X-User-Id": user}


def _new_jwt(user: str) -> dict[str, str]:
    claims = {"sub": user, "jti": uuid.uuid4().hex, "exp": time.time() + 3600}
    return {"Authorization": f"Bearer {jwt.encode(claims, _SECRET)}"}


_known_jwt = cache(_new_jwt)


async def _turn(app: TestApp, headers: dict[str, str], watch: Stopwatch) -> None:
    reply = await watch.json(app.client.post("/generate", json={"message": "Hello."}, headers=headers))
    expect(reply["text"], receipt(["Hello."]))


async def _served(stage: Stage, users: int, metered: bool) -> TestApp:
    overrides = [] if metered else [Provider(Metrics, use_class=NoMetrics)]
    app = await stage.start(receipts(), env={"GRAPHNEST_JWT_SECRET": _SECRET}, overrides=overrides)
    del app.client.headers["X-API-Key"]
    await in_bulk(users, lambda number: _turn(app, _known_jwt(str(number)), Stopwatch()), at_once=8)
    return app


async def _turns(credentials: Credentials, stage: Stage, users: int, metered: bool = True) -> Probe:
    app = await stage.once(_served, users, metered)
    return lambda watch: _turn(app, credentials("0"), watch)


async def _scrape(stage: Stage, users: int) -> Probe:
    app = await stage.once(_served, users, True)

    async def probe(watch: Stopwatch) -> None:
        page = await watch.response(app.client.get("/metrics", headers={"X-API-Key": KEY}))
        expect(sum(_values(page.text, "graphnest_runs_total")) >= users, True)

    return probe


def _values(page: str, name: str) -> Iterable[float]:
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    return (sample.value for sample in samples if sample.name == name)


_PROBES: dict[str, Callable[[Stage, int], Awaitable[Probe]]] = {
    "api-key": partial(_turns, _api_key),
    "known-jwt": partial(_turns, _known_jwt),
    "new-jwt": partial(_turns, _new_jwt),
    "no-metrics": partial(_turns, _api_key, metered=False),
    "scrape": _scrape,
}
GROUP = Group(
    "overheads",
    [Row(name, _USUAL_USERS, "users", LOOK_UP, prepare, _REPEATS) for name, prepare in _PROBES.items()],
    storage_matters=False,
)
