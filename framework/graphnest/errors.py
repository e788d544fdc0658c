"""Failures that a caller can act on. Every protocol reports them with the same status, code and sentence."""

from typing import Any


class StartupError(Exception):
    """A wiring or configuration mistake. The message gives the cause and the fix."""


class GraphnestError(Exception):
    """A failure whose message is safe to show to the caller. `details` are extra JSON fields of the reply."""

    status: int = 500
    code: str = "internal_error"

    def __init__(self, message: str, *, code: str | None = None, retry_after: float | None = None, **details: Any):
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.retry_after = retry_after
        self.details = details


class Unauthenticated(GraphnestError):
    status, code = 401, "unauthenticated"


class Forbidden(GraphnestError):
    status, code = 403, "forbidden"


class NotFound(GraphnestError):
    status, code = 404, "not_found"


class Conflict(GraphnestError):
    status, code = 409, "conflict"


class Gone(GraphnestError):
    status, code = 410, "gone"


class TooLarge(GraphnestError):
    status, code = 413, "too_large"


class Invalid(GraphnestError):
    status, code = 422, "invalid"


class RateLimited(GraphnestError):
    status, code = 429, "rate_limited"


class UpstreamError(GraphnestError):
    """A model, a tool server or another service failed."""

    status, code = 502, "upstream_error"


class Unavailable(GraphnestError):
    status, code = 503, "unavailable"


class TimedOut(GraphnestError):
    status, code = 504, "timed_out"
