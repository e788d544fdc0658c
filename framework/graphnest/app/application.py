"""A module, assembled into a running service."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from fastapi import FastAPI
from pydantic_settings import BaseSettings

from graphnest.auth import Gatekeeper
from graphnest.config import ServiceInfo, check_unknown_variables
from graphnest.di import Injector, Provider
from graphnest.errors import StartupError
from graphnest.graphs import Versions
from graphnest.http.api import new_api
from graphnest.http.mounting import mount
from graphnest.runs import Engine

Overrides = Sequence[type | Provider]


class Application:
    """Making one checks the wiring and the variables, and runs no constructor. `running` starts it."""

    def __init__(self, root: object, overrides: Overrides = ()) -> None:
        self.injector = _injector(root, overrides)
        classes = (each.cls or each.token for each in self.injector.declared())
        check_unknown_variables(cls for cls in classes if isinstance(cls, type) and issubclass(cls, BaseSettings))
        self.api = new_api(lambda _: self.running())
        self.api.state.injector = self.injector

    @asynccontextmanager
    async def running(self, *, take_runs: bool = True) -> AsyncIterator[None]:
        """Without `take_runs` all is built, but the process takes no lease and runs nothing."""
        async with self.injector as injector:
            engine = injector.get(Engine)
            await engine.build()
            self.api.title, self.api.version = injector.get(ServiceInfo).name, injector.get(Versions).default or "0"
            mount(self.api, injector.routes(), injector.get(Gatekeeper))
            try:
                if take_runs:
                    await engine.start()
                yield
            finally:
                await engine.drain()


def create_app(root: object, *, overrides: Overrides = ()) -> FastAPI:
    """The service as an ASGI application, for a server of your choice. Its lifespan starts and stops it."""
    return Application(root, overrides).api


def _injector(root: object, overrides: Overrides) -> Injector:
    injector = Injector(root, overrides=overrides)
    if ServiceInfo not in injector.tokens():
        name = getattr(root, "__name__", root)
        raise StartupError(f"`{name}` is no service. Add `UniversalGraphModule.for_root(name=...)` to its `imports`.")
    return injector
