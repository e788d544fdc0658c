"""`StatelessRateLimiter` on its own."""

import asyncio

import pytest

from graphnest.models import AIConfig, CircuitOpen, StatelessRateLimiter


class Refused(Exception):
    def __init__(self, status_code=429, **headers):
        self.status_code, self.headers = status_code, {k.replace("_", "-"): v for k, v in headers.items()}


class Calls:
    """Raises its errors in turn, then succeeds."""

    def __init__(self, *errors):
        self.errors, self.count = list(errors), 0

    async def __call__(self):
        self.count += 1
        await asyncio.sleep(0)
        if self.errors:
            raise self.errors.pop(0)
        return "done"


async def fail(limiter, times=1):
    for _ in range(times):
        with pytest.raises(Refused):
            await limiter.execute_with_retry(Calls(Refused()))


def test_the_defaults():
    assert StatelessRateLimiter().settings == AIConfig().retry()
    assert list(dict(AIConfig().retry()).values()) == [True, 20, 1.0, 300.0, 0.25, 10, 300.0]


def test_delays_double_up_to_the_cap_and_callers_are_not_in_step():
    limiter = StatelessRateLimiter()
    for retry, low, high in [(0, 0.75, 1.25), (3, 6, 10), (9, 225, 300), (5000, 225, 300)]:
        delays = {limiter.delay(retry) for _ in range(50)}
        assert len(delays) == 50 and low <= min(delays) and max(delays) <= high
    delays = {limiter.delay(0, retry_after=8) for _ in range(50)}
    assert len(delays) == 50 and 8 <= min(delays) < max(delays) <= 10


@pytest.mark.parametrize(
    "error",
    [Refused(), Refused(503), Exception("Rate limit reached"), ConnectionResetError(), Refused(retry_after="nan")],
)
async def test_passing_failures_are_retried(error):
    calls = Calls(error, error)
    assert await StatelessRateLimiter(max_retries=3, base_delay=0).execute_with_retry(calls) == "done"
    assert calls.count == 3


@pytest.mark.parametrize(
    ("settings", "error", "count"),
    [
        ({"max_retries": 3}, Refused(), 4),
        ({}, ValueError("a bug"), 1),
        ({}, Refused(403), 1),
        ({}, Refused(retry_after="301"), 1),
        ({"enabled": False}, Refused(), 1),
    ],
)
async def test_it_gives_up_with_the_calls_own_error(settings, error, count):
    calls = Calls(*[error] * 9)
    with pytest.raises(type(error)):
        await StatelessRateLimiter(base_delay=0, **settings).execute_with_retry(calls)
    assert calls.count == count


async def test_the_circuit_opens_after_failures_in_a_row():
    limiter = StatelessRateLimiter(max_retries=0, circuit_breaker_threshold=3)
    await fail(limiter, 2)
    await limiter.execute_with_retry(Calls())
    await fail(limiter, 3)
    with pytest.raises(CircuitOpen) as caught:
        await limiter.execute_with_retry(calls := Calls())
    assert calls.count == 0 and 200 < caught.value.retry_after <= 300


async def test_one_burst_of_failures_does_not_open_the_circuit():
    limiter = StatelessRateLimiter(max_retries=0, circuit_breaker_threshold=3)
    await asyncio.gather(*(fail(limiter) for _ in range(50)))
    assert await limiter.execute_with_retry(Calls()) == "done"


async def test_a_half_open_circuit_lets_one_probe_through():
    limiter = StatelessRateLimiter(max_retries=0, circuit_breaker_threshold=1, circuit_breaker_timeout=0)
    await fail(limiter, 2)
    probe = asyncio.create_task(limiter.execute_with_retry(asyncio.Event().wait))
    await asyncio.sleep(0)
    with pytest.raises(CircuitOpen):
        await limiter.execute_with_retry(Calls())
    probe.cancel()
    await asyncio.wait([probe])
    await limiter.execute_with_retry(Calls())
    assert await asyncio.gather(*(limiter.execute_with_retry(Calls()) for _ in range(3))) == ["done"] * 3
