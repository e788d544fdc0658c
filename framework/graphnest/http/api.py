"""The FastAPI application, before any controller is mounted."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.telemetry import TelemetryConfig
from starlette.middleware.cors import CORSMiddleware

from graphnest.auth import AuthSettings
from graphnest.http.deferred import DeferredRoute
from graphnest.http.examples import naming
from graphnest.http.insight.measuring import Measuring
from graphnest.http.parameters import describe_parameters
from graphnest.http.responses import handle_errors

_SCHEMES = {
    "ApiKey": {
        "type": "apiKey",
        "in": "header",
        "name": "X-API-Key",
        "description": "A trusted back end. Add `X-User-Id`, `X-Tenant-Id` and `X-Roles` to act for a user.",
    },
    "Bearer": {"type": "http", "scheme": "bearer", "description": "An end user's JWT, or an API key."},
}
# One span for each request, once the process traces. FastAPI's own logs would export exceptions' messages.
_TELEMETRY: TelemetryConfig = {
    "auto_configure": False,
    "logs": False,
    "metrics": False,
    "operation_spans": False,
    "exclude": lambda scope: scope["path"] in ("/health", "/ready", "/metrics"),
}


class Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            routes = [each.route if isinstance(each, DeferredRoute) else each for each in self.routes]
            self.openapi_schema = naming(self.title, get_openapi(title=self.title, version=self.version, routes=routes))
            self.openapi_schema.setdefault("components", {})["securitySchemes"] = _SCHEMES
            # Only the framework's own routes: in a user's, the same name may mean something else.
            for own in (each.route for each in self.routes if isinstance(each, DeferredRoute) and each.is_ours):
                for operation in self.openapi_schema["paths"].get(own.path_format, {}).values():
                    describe_parameters(operation)
        return self.openapi_schema


def new_api(lifespan: Callable[[FastAPI], AbstractAsyncContextManager[None]]) -> FastAPI:
    api = Api(lifespan=lifespan, docs_url=None, redoc_url=None, telemetry=_TELEMETRY)
    handle_errors(api)
    if origins := AuthSettings().cors_origins:
        api.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Content-Location", "Location", "Retry-After", "X-Pagination-Next", "X-Pagination-Total"],
        )
    api.add_middleware(Measuring)
    return api
