"""Saver calls that the event loop cannot carry out, because an async node holds it with a sync `invoke`."""

import asyncio
import gc
import threading
from collections.abc import Coroutine
from contextvars import Context, ContextVar
from typing import Any, TypeVar, cast

from langchain_core.runnables.config import var_child_runnable_config

from graphnest.errors import GraphnestError

T = TypeVar("T")

TASK_ID = "__pregel_task_id"
PATIENCE_SECONDS = 1.0

_holds_loop: ContextVar[bool] = ContextVar("graphnest_holds_loop", default=False)
_unaided: ContextVar[bool] = ContextVar("graphnest_unaided", default=False)


def holds(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the caller works for a sync call that began on the loop.

    A sync graph reads in the thread that calls it, and writes from worker threads that inherit its context.
    """
    if asyncio._get_running_loop() is loop:
        _holds_loop.set(True)
    return _holds_loop.get()


def notice_holder(loop: asyncio.AbstractEventLoop, task_id: str) -> None:
    """Call it as a sync subgraph starts, so that `holds` is true from then on if its node holds the loop.

    The node may also hold the loop by waiting for this thread, as `batch` does. Then it is the loop's current task,
    and stays so, whereas one that awaits this thread lets the loop turn at once.
    """
    if not holds(loop) and _running_task_id(loop) == task_id:
        turned = threading.Event()
        loop.call_soon_threadsafe(turned.set)
        if not turned.wait(PATIENCE_SECONDS) and _running_task_id(loop) == task_id:
            _holds_loop.set(True)


def _running_task_id(loop: asyncio.AbstractEventLoop) -> str | None:
    """LangGraph's id for the node that the loop is in. Python 3.11 has no `Task.get_context`."""
    parts = gc.get_referents(asyncio.current_task(loop))
    config = next((part.get(var_child_runnable_config) for part in parts if isinstance(part, Context)), None)
    return config.get("configurable", {}).get(TASK_ID) if config else None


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
