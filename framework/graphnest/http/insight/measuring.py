"""Counts each request by its route's template."""

from time import perf_counter

from opentelemetry import trace
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphnest.telemetry import Metrics


class Measuring:
    """A stream is measured to its end. A request that fails before any answer counts as a 500."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._metrics: Metrics | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            self._metrics = None  # Each lifespan builds the providers anew.
            return await self._app(scope, receive, send)
        metrics = self._metrics = self._metrics or scope["app"].state.injector.get(Metrics)
        if scope.get("query_string") and scope.get("fastapi.telemetry"):
            trace.get_current_span().set_attribute("url.query", "REDACTED")
        started, status = perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, noting)
        finally:
            route = getattr(scope.get("route"), "path_format", "other")
            metrics.count_request(scope["method"], route, status, perf_counter() - started)
