"""LangChain's blocking methods. From a worker thread, the work itself happens on the service's event loop."""

import asyncio
import warnings
from collections.abc import AsyncGenerator, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from graphnest.context import run_if_any
from graphnest.models.clients import own_connections
from graphnest.models.failures import ModelTimedOut

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop
MAX_STALL_SECONDS = 120
"""Well below the time after which a stuck process loses its runs."""
_ADVICE = "Await its async form, such as `ainvoke`, or make the node a plain `def`."


def wait_for(work: Coroutine[Any, Any, T], loop: Loop | None) -> T:
    """Block this thread until `work` is done on `loop`, or on the run's. It sees this thread's context variables."""
    if (loop := _home(loop)) is None:
        return asyncio.run(work)
    if asyncio._get_running_loop() is loop:
        return _stall_for(work)
    return asyncio.run_coroutine_threadsafe(work, loop).result()


def iterate(items: AsyncGenerator[T], loop: Loop | None) -> Iterator[T]:
    if _home(loop) in (None, asyncio._get_running_loop()):
        yield from wait_for(_all(items), loop)
        return
    while step := wait_for(_next(items), loop):
        try:
            yield step[0]
        except GeneratorExit:
            wait_for(items.aclose(), loop)
            raise


def _stall_for(work: Coroutine[Any, Any, T]) -> T:
    """The loop cannot do the work while it waits, so another does. As only one runs, the run's state needs no lock."""
    warnings.warn(f"A blocking model call stalls every run of this process. {_ADVICE}", RuntimeWarning, stacklevel=1)
    with ThreadPoolExecutor(1, "graphnest-blocking") as thread:
        return thread.submit(copy_context().run, asyncio.run, _apart(work)).result()


async def _apart(work: Coroutine[Any, Any, T]) -> T:
    try:
        async with own_connections(), asyncio.timeout(MAX_STALL_SECONDS):
            return await work
    except TimeoutError:
        raise ModelTimedOut(f"A blocking model call may take {MAX_STALL_SECONDS} s. {_ADVICE}") from None


def _home(loop: Loop | None) -> Loop | None:
    run = run_if_any()
    return run.loop if run else loop


async def _all(items: AsyncGenerator[T]) -> list[T]:
    return [item async for item in items]


async def _next(items: AsyncGenerator[T]) -> list[T]:
    async for item in items:
        return [item]
    return []
