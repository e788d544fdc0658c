"""Whose memory each scope is, and where it is stored."""

from typing import Literal, NamedTuple, get_args

from graphnest.context import Caller, Owner, digest, run_if_any
from graphnest.errors import Invalid

MemoryScope = Literal["run", "thread", "user", "tenant", "global"]
_NOBODY = "\n"
"""No user has this id, so erasing a user never reaches the tenant's memory or the global one."""


class Place(NamedTuple):
    """One scope of one owner. `space` tells it from the owner's others; services have those in common if `shared`."""

    shared: bool
    owner: Owner
    partition: str
    space: str


class Subject(NamedTuple):
    """Whom the scopes refer to."""

    caller: Caller
    thread_id: str = ""
    execution_id: str = ""


def place_of(scope: MemoryScope, subject: Subject | None) -> Place:
    """With no `subject`, it is the current run's."""
    if scope not in get_args(MemoryScope):
        raise Invalid(f"A memory's scope is one of: {', '.join(get_args(MemoryScope))}.")
    if scope == "global":
        return Place(True, Owner("", _NOBODY), scope, scope)
    caller, thread_id, execution_id = subject or _current(scope)
    if scope in ("user", "tenant"):
        return Place(True, caller.owner if scope == "user" else Owner(caller.tenant_id, _NOBODY), scope, scope)
    if not thread_id or (scope == "run" and not execution_id):
        raise Invalid(f"There is no {scope} on a thread here, so there is no `{scope}` memory. Use the scope `user`.")
    return Place(False, caller.owner, thread_id, digest([thread_id, execution_id if scope == "run" else ""]))


def _current(scope: MemoryScope) -> Subject:
    if (run := run_if_any()) is None:
        raise Invalid(f"Outside a run, `{scope}` memory needs a caller. Use `Memory.of(caller)`.")
    return Subject(run.caller, run.thread_id, run.execution_id)
