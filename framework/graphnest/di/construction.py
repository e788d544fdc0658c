"""Turns one binding into a ready object, whatever its form and scope."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from contextlib import asynccontextmanager as async_context
from contextlib import contextmanager as sync_context
from functools import partial
from typing import Any

from dependency_injector import providers

from graphnest.di.bindings import Binding


async def construct(binding: Binding, stack: AsyncExitStack) -> Any:
    """Builds the object in the calling task, and leaves on `stack` whatever closes it."""
    assert binding.recipe is not None
    made, target = binding.recipe(), binding.provider.target
    if target is None:
        return made
    if not binding.autowired:
        return await _finish_native(binding, made, stack)
    if isinstance(target, type):
        if isinstance(made, AbstractAsyncContextManager):
            await stack.enter_async_context(made)
        return made
    if _yields(target):
        return await _enter(_as_context(made), stack)
    return await made if inspect.iscoroutine(made) else made


async def _finish_native(binding: Binding, made: Any, stack: AsyncExitStack) -> Any:
    """An imported container keeps its own rule: only a `Resource` is entered."""
    if isinstance(binding.slot, providers.BaseSingleton):
        stack.callback(binding.slot.reset)
    if inspect.isawaitable(made) and not isinstance(made, AbstractAsyncContextManager):
        made = await made
    return await _enter(made, stack) if isinstance(binding.slot, providers.BaseResource) else made


def _yields(factory: Callable[..., Any]) -> bool:
    """Whether this is a generator function, also behind `partial`, `__call__` or `@asynccontextmanager`."""
    if isinstance(factory, partial):
        return _yields(factory.func)
    function = inspect.unwrap(factory if inspect.isroutine(factory) else type(factory).__call__)
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _as_context(made: Any) -> Any:
    if inspect.isasyncgen(made):
        return async_context(lambda: made)()
    return sync_context(lambda: made)() if inspect.isgenerator(made) else made


async def _enter(made: Any, stack: AsyncExitStack) -> Any:
    if isinstance(made, AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    return stack.enter_context(made) if isinstance(made, AbstractContextManager) else made
