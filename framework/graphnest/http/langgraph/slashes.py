"""Thread ids that hold `/`. The router matches the decoded path, where `%2F` can no longer be told from `/`."""

from urllib.parse import quote, unquote

from fastapi import Response
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from graphnest.di import controller, delete, get, patch, post
from graphnest.errors import NotFound

_ANY = "/threads/{rest:path}"


class _Rerouted(Response):
    """Hands the request to the route that its path matches segment by segment. That route checks the caller."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        segments = (scope.get("raw_path") or quote(scope["path"]).encode()).split(b"/")
        path = "/".join(unquote(each).replace("%", "%25").replace("/", "%2F") for each in segments)
        probe = {**scope, "path": path, "path_params": {}}
        for route in scope["router"].routes:
            match, found = route.matches(probe)
            if match is Match.FULL and not route.path.endswith(_ANY):
                given = found["path_params"].items()
                scope.update(found, path_params={name: unquote(str(value)) for name, value in given})
                await route.handle(scope, receive, send)
                return
        raise NotFound("There is no such route.")


@controller(public=True)
class BeforeThreadRoutes:
    """These methods have routes that end in the id, so the thread `a/state` would pass for the state of `a`."""

    @get(_ANY, include_in_schema=False)
    @delete(_ANY, include_in_schema=False)
    @patch(_ANY, include_in_schema=False)
    async def reroute(self) -> Response:
        return _Rerouted()


@controller(public=True)
class AfterThreadRoutes:
    """With this method such an id matches no route, so only it pays for the detour."""

    @post(_ANY, include_in_schema=False)
    async def reroute(self) -> Response:
        return _Rerouted()
