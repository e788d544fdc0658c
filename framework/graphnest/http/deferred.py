"""A route that is built on first use. Building all of the framework's would take a quarter of the start."""

from collections.abc import Callable
from functools import cached_property
from re import Pattern
from urllib.parse import unquote

from fastapi.routing import APIRoute
from starlette._utils import get_route_path
from starlette.datastructures import URLPath
from starlette.routing import BaseRoute, Match, NoMatchFound, compile_path
from starlette.types import Receive, Scope, Send


class DeferredRoute(BaseRoute):
    def __init__(self, path: str, build: Callable[[], APIRoute], *, is_ours: bool) -> None:
        self.path, self.is_ours = path, is_ours
        self._prefix = path.partition("{")[0]
        self._build = build
        # A mistake in a user's route has to stop the start; the framework's own are covered by its tests.
        if not is_ours:
            self.route = build()

    @cached_property
    def route(self) -> APIRoute:
        return self._build()

    @property
    def path_format(self) -> str:
        """FastAPI names a request's span by this."""
        return self.route.path_format

    @cached_property
    def _pattern(self) -> Pattern[str]:
        return compile_path(self.path)[0]

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """A `%2F` stays inside its segment, so an id may hold `/`. The decoded path cannot tell the two apart."""
        if self._prefix not in scope["path"]:
            return Match.NONE, {}
        if b"%2f" not in (raw := scope.get("raw_path") or b"").lower():
            return self._matches(scope)
        path = "/".join(unquote(each).replace("%", "%25").replace("/", "%2F") for each in raw.split(b"/"))
        match, found = self._matches({**scope, "path": path})
        given = found.get("path_params", {}).items()
        return match, {**found, "path_params": {name: unquote(str(value)) for name, value in given}}

    def _matches(self, scope: Scope) -> tuple[Match, Scope]:
        return self.route.matches(scope) if self._pattern.match(get_route_path(scope)) else (Match.NONE, {})

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.route.handle(scope, receive, send)

    def url_path_for(self, name: str, /, **path_params: object) -> URLPath:
        if self.is_ours:
            raise NoMatchFound(name, path_params)
        return self.route.url_path_for(name, **path_params)
