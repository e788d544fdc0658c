"""Waiting for a condition, instead of sleeping and hoping."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


async def eventually(predicate: Callable[[], Any], timeout: float = 30, interval: float = 0.02) -> Any:
    """Call `predicate`, sync or async, until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        result = predicate()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        _check_deadline(deadline, timeout, predicate, result)
        await asyncio.sleep(interval)


def wait_until(predicate: Callable[[], T | None], timeout: float = 30, interval: float = 0.02) -> T:
    """`eventually` for code that has no event loop."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        _check_deadline(deadline, timeout, predicate, result)
        time.sleep(interval)
    return result


def _check_deadline(deadline: float, timeout: float, predicate: object, result: object) -> None:
    if time.monotonic() > deadline:
        name = getattr(predicate, "__qualname__", predicate)
        raise AssertionError(f"After {timeout:g} s, `{name}` still returns {result!r}.")
