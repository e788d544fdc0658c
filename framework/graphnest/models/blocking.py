"""LangChain's blocking methods, for sync nodes and tools: the work itself happens on the service's event loop."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterator
from typing import Any, TypeVar

from graphnest.context import run_if_any

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop


def wait_for(work: Coroutine[Any, Any, T], loop: Loop | None) -> T:
    """Block this thread until `work` is done on `loop`, or on the run's. It sees this thread's context variables."""
    if (loop := _home(loop)) is None:
        return asyncio.run(work)
    if asyncio._get_running_loop() is loop:
        work.close()
        raise RuntimeError("A blocking model call would stall the event loop. Await its async form, such as `ainvoke`.")
    return asyncio.run_coroutine_threadsafe(work, loop).result()


def iterate(items: AsyncGenerator[T], loop: Loop | None) -> Iterator[T]:
    if _home(loop) is None:
        yield from asyncio.run(_all(items))
        return
    while step := wait_for(_next(items), loop):
        try:
            yield step[0]
        except GeneratorExit:
            wait_for(items.aclose(), loop)
            raise


def _home(loop: Loop | None) -> Loop | None:
    run = run_if_any()
    return run.loop if run else loop


async def _all(items: AsyncGenerator[T]) -> list[T]:
    return [item async for item in items]


async def _next(items: AsyncGenerator[T]) -> list[T]:
    async for item in items:
        return [item]
    return []
