"""How a model call fails, and which failures are worth another try.

Every error here is a `RuntimeError`, which LangGraph's default `RetryPolicy` leaves alone: the limiter has already
done all the retrying that could help.
"""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from itertools import islice
from typing import Any

from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError

from graphnest.errors import Forbidden, GraphnestError, Invalid, RateLimited, TimedOut, Unavailable, UpstreamError

_BUSY_STATUSES = (429, 503, 529)
_BUSY_WORDS = re.compile(r"rate.?limit|too many requests|overloaded|throttl", re.IGNORECASE)
_CONNECTION_ERRORS = {"ConnectionError", "APIConnectionError", "TransportError", "ClientConnectionError"}


class Trouble(Enum):
    BUSY = auto()
    """The provider asks for patience."""
    FLAKY = auto()
    """A server error, a lost connection or a timeout."""
    FINAL = auto()
    """The same request would fail again."""


class ModelError(GraphnestError, RuntimeError):
    """A provider failed. The message holds no key and no secret of the run."""

    trouble = Trouble.FINAL


class ModelFailed(ModelError, UpstreamError):
    pass


class ModelRateLimited(ModelError, RateLimited):
    pass


class ModelTimedOut(ModelError, TimedOut):
    pass


class ContextOverflow(ModelFailed, ContextOverflowError):
    code = "context_overflow"


class CircuitOpen(ModelError, Unavailable):
    code = "circuit_open"


class ModelNotConfigured(Unavailable, RuntimeError):
    code = "model_not_configured"


class UnknownModel(Invalid, RuntimeError):
    code = "unknown_model"


class BudgetExceeded(Forbidden, RuntimeError):
    code = "budget_exceeded"


class ProviderError(Exception):
    """An error that a provider sent in a body. Inside a 200 reply with no code of its own, it counts as a 500."""

    def __init__(self, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(body)
        self.body, self.headers = body, headers or {}
        self.status_code = status or _status_in(body)


def trouble_of(error: BaseException) -> Trouble:
    """Judge an error of any SDK or HTTP client, by its status or else by its kind."""
    if isinstance(error, ModelError):
        return error.trouble
    if isinstance(error, ModelNotConfigured) or is_out_of_quota(error):
        return Trouble.FINAL
    if (status := status_of(error)) in _BUSY_STATUSES:
        return Trouble.BUSY
    if status:
        return Trouble.FLAKY if status >= 500 or status == 408 else Trouble.FINAL
    if _BUSY_WORDS.search(f"{type(error).__name__} {error}"):
        return Trouble.BUSY
    is_flaky = is_timeout(error) or is_connection_error(error) or isinstance(error, IncompleteStreamError)
    return Trouble.FLAKY if is_flaky else Trouble.FINAL


def status_of(error: BaseException) -> int | None:
    found = (getattr(it, name, None) for it in _with_response(error) for name in ("status_code", "status", "code"))
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def is_out_of_quota(error: BaseException) -> bool:
    return "insufficient_quota" in f"{error} {getattr(error, 'body', '')}"


def is_timeout(error: BaseException) -> bool:
    # The SDKs call every dropped aiohttp connection a timeout, so only the causes tell.
    return any(isinstance(cause, TimeoutError) for cause in islice(_causes(error), 10))


def is_connection_error(error: BaseException) -> bool:
    return any(kind.__name__ in _CONNECTION_ERRORS for kind in type(error).__mro__)


def retry_after_of(error: BaseException) -> float | None:
    """The seconds that the provider asked us to wait: `retry-after-ms`, or `Retry-After` as seconds or a date."""
    headers = {k.lower(): v for it in _with_response(error) for k, v in (getattr(it, "headers", None) or {}).items()}
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    asked = headers.get("retry-after", getattr(error, "retry_after", None))
    if isinstance(asked, str) and (date := parsedate_tz(asked)):
        with suppress(ValueError, OverflowError):
            return max(0.0, mktime_tz(date) - time.time())
    return _number(asked)


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        if 0 <= (number := float(value)) < math.inf:
            return number
    return None


def _with_response(error: BaseException) -> tuple[object, object]:
    return error, getattr(error, "response", None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status_in(body: Any) -> int:
    code = body.get("code") if isinstance(body, dict) else None
    if isinstance(code, int) and 400 <= code < 600:
        return code
    if "invalid_request" in str(body):
        return 400
    return 529 if _BUSY_WORDS.search(str(body)) else 500
