"""What users write: handlers, and what they are given and return."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from graphnest.context import Caller
from graphnest.di import mark
from graphnest.errors import StartupError
from graphnest.graphs import AbstractGraphBuilder

F = TypeVar("F", bound=Callable[..., Any])
B = TypeVar("B", bound=type[AbstractGraphBuilder[Any]])


@dataclass(frozen=True, slots=True, kw_only=True)
class CallbackContext:
    """`agent_id` is the assistant, and `builder` the version, that made the button."""

    caller: Caller
    user_id: str
    thread_id: str
    agent_id: str
    message_id: str | None
    params: Any
    platform: str | None
    builder: AbstractGraphBuilder[Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class CallbackPatch:
    """A change to the message that carries the button."""

    text: str | None = None
    disable_buttons: bool = False


@dataclass(frozen=True, slots=True)
class CallbackResult:
    """Only `success=False` re-arms the button. `follow_up` is a user's message, or an input, for a run on success."""

    success: bool
    message: str | None = None
    error: str | None = None
    patch: CallbackPatch | Mapping[str, Any] | None = None
    attachments: Sequence[Mapping[str, Any]] = ()
    follow_up: str | Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class CallbackMark:
    name: str


def callback(name: str) -> Callable[[F], F]:
    """Make an async method of a provider the handler of the buttons called `name`."""
    if not isinstance(name, str) or not name:
        raise StartupError('`@callback` needs a name, as in `@callback("confirm-payment")`.')

    def decorate(method: F) -> F:
        if not inspect.iscoroutinefunction(method):
            raise StartupError(f"The callback `{method.__qualname__}` must be `async def`.")
        return mark(method, CallbackMark(name))

    return decorate


def with_callbacks(*classes: type) -> Callable[[B], B]:
    """Make these classes providers, whose callbacks handle the buttons of this version."""

    def decorate(builder: B) -> B:
        if not (isinstance(builder, type) and issubclass(builder, AbstractGraphBuilder)):
            raise StartupError(f"`@with_callbacks` is on {builder!r}. Put it on a graph builder.")
        builder.companions = (*builder.companions, *classes)
        return builder

    return decorate
