"""Which method handles a button of a version."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from graphnest.callbacks.declarations import CallbackContext, CallbackMark
from graphnest.di import Injector, marks_of
from graphnest.errors import StartupError
from graphnest.graphs import Declaration

Handler = Callable[[CallbackContext], Awaitable[Any]]


class Handlers:
    """A version's own handlers come first. Those of providers that belong to no version serve all."""

    def __init__(self, injector: Injector, declared: Declaration) -> None:
        self._injector, self._builders = injector, declared.builders
        self._own: dict[str, dict[str, Handler]] = {}
        self._common: dict[str, Handler] = {}

    async def on_start(self) -> None:
        unclaimed = {id(instance): instance for _, _, instance in self._injector.marked(CallbackMark)}
        for builder in self._builders:
            instances = [self._injector.get(each) for each in dict.fromkeys((builder, *builder.companions))]
            self._own[builder.version] = _by_name(instances)
            for instance in instances:
                unclaimed.pop(id(instance), None)
        self._common = _by_name(unclaimed.values())

    def of(self, version: str) -> dict[str, Handler]:
        return self._common | self._own.get(version, {})


def _by_name(instances: Iterable[object]) -> dict[str, Handler]:
    handlers: dict[str, Handler] = {}
    for instance in instances:
        for method, each in marks_of(type(instance), CallbackMark):
            handler = getattr(instance, method)
            if (first := handlers.setdefault(each.name, handler)) is not handler:
                names = f"`{first.__qualname__}` and `{handler.__qualname__}`"
                raise StartupError(f"{names} both handle the callback `{each.name}`. Rename one of them.")
    return handlers
