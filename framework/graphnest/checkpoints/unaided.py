"""Saver calls that the event loop cannot carry out, because an async node holds it with a sync `invoke`."""

import asyncio
from collections.abc import Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from graphnest.errors import GraphnestError

T = TypeVar("T")

_holds_loop: ContextVar[bool] = ContextVar("graphnest_holds_loop", default=False)
_unaided: ContextVar[bool] = ContextVar("graphnest_unaided", default=False)


def holds(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the caller works for a sync call that began on the loop.

    A sync graph reads in the thread that calls it, and writes from worker threads that inherit its context.
    """
    if asyncio._get_running_loop() is loop:
        _holds_loop.set(True)
    return _holds_loop.get()


def run_unaided(call: Coroutine[Any, Any, T]) -> T:
    """Runs the coroutine to its end in this thread. It must not wait for anything."""
    token = _unaided.set(True)
    try:
        call.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    finally:
        call.close()
        _unaided.reset(token)
    raise would_block()


def is_unaided() -> bool:
    return _unaided.get()


def would_block() -> GraphnestError:
    return GraphnestError(
        "A graph was called synchronously on the event loop, and needs the database, which would block it for good; "
        "in async code, await `ainvoke` or `aget_state` instead.",
        code="sync_call_on_loop",
    )
