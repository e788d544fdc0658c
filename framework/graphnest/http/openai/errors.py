"""Errors in OpenAI's shape. These routes ask the gatekeeper themselves, so that its refusals have that shape too."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Request, Response
from pydantic import BaseModel, Field

from graphnest.auth import Gatekeeper
from graphnest.context import Caller
from graphnest.errors import GraphnestError
from graphnest.http.lazy import DocumentedBody, LazyModel
from graphnest.http.mounting import CALLER, SECURITY, credentials_of
from graphnest.http.responses import Json, as_error, error_body, error_headers

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAiError(LazyModel):
    message: str = Field(examples=["The parameter `seed` is not supported."])
    type: str = Field(examples=["invalid_request_error"])
    param: str | None = Field(examples=["seed"])
    code: str = Field(examples=["unsupported_parameter"])


class OpenAiErrorBody(LazyModel):
    """It also has the `detail` and `code` of any other route's error."""

    error: OpenAiError
    detail: str
    code: str


def route(responses: dict[int, Any] | None = None, body: type[BaseModel] | None = None) -> dict[str, Any]:
    """The options of a route that goes through `guarded`, and parses its `body` itself."""
    errors = {
        "4XX": {"model": OpenAiErrorBody, "description": "The request was refused."},
        "5XX": {"model": OpenAiErrorBody, "description": "The run, a model or the database failed."},
    }
    document = DocumentedBody(body, security=SECURITY) if body else {"security": SECURITY}
    return {"public": True, "tags": ["OpenAI"], "responses": {**errors, **(responses or {})}, "openapi_extra": document}


async def guarded(gatekeeper: Gatekeeper, request: Request, work: Callable[[Caller], Awaitable[Response]]) -> Response:
    try:
        caller = request.scope[CALLER] = await gatekeeper.identify(credentials_of(request))
        return await work(caller)
    except Exception as raised:
        error = as_error(raised)
        # The SDKs would send the request again, and the tools of a run that had started would act twice.
        final = {"X-Should-Retry": "false"} if "run_id" in error.details else {}
        return Json(openai_error(error), 400 if error.status == 422 else error.status, error_headers(error) | final)


def openai_error(error: GraphnestError) -> dict[str, Any]:
    kind = _TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    described = {"message": error.message, "type": kind, "param": error.details.get("param"), "code": error.code}
    return {**error_body(error), "error": described}
