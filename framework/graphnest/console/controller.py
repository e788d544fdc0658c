"""`/console` and its files. They hold no data, so they are public; the page signs in to the API."""

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from graphnest.console.assets import Assets
from graphnest.di import controller, get

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@controller("/console", public=True)
class ConsoleController:
    """Every address that it gives is relative, so it works behind a proxy that adds a path prefix."""

    def __init__(self, assets: Assets) -> None:
        self._assets = assets

    @get("", include_in_schema=False)
    async def page(self, request: Request) -> Response:
        return self._send("index.html", request)

    @get("/{name:path}", include_in_schema=False)
    async def file(self, name: str, request: Request) -> Response:
        return RedirectResponse("../console") if name in ("", "index.html") else self._send(name, request)

    def _send(self, name: str, request: Request) -> Response:
        asset = self._assets.get(name)
        headers = {**_HEADERS, "ETag": asset.etag}
        if asset.etag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(asset.content, headers=headers, media_type=asset.media_type)
