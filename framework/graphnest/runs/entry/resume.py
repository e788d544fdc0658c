"""A resume is sent only by id, and only while that id is pending in committed state."""

import re
from typing import Any

from graphnest.errors import Conflict, Invalid
from graphnest.runs.state.thread import Pause, Thread

_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")


def names_ids(resume: Any) -> bool:
    return isinstance(resume, dict) and bool(resume) and all(_INTERRUPT_ID.fullmatch(str(key)) for key in resume)


def by_id(resume: Any, ids: list[str]) -> dict[str, Any]:
    """The answers by interrupt id, given the ids that `answered` chose."""
    return dict(resume) if names_ids(resume) else {ids[0]: resume}


def taken(thread: Thread) -> set[str]:
    """The interrupts that a queued run already answers."""
    return {key for run in thread.queue if not run.cancel for key in run.answers}


def answered(thread: Thread, resume: Any) -> list[str]:
    """The interrupts that `resume` answers. One that a queued run already answers is no longer open."""
    closed = taken(thread)
    pending = [each.id for each in thread.pause.interrupts if each.id not in closed] if thread.pause else []
    if names_ids(resume):
        require_pending(list(resume), pending)
        return list(resume)
    if not pending:
        raise Conflict("The thread is not waiting for an answer.", code="not_waiting")
    if len(pending) > 1 or closed:
        raise Invalid("Several interrupts are pending. Send `resume` as an object by id.", interrupts=pending)
    return pending


def still_pending(pause: Pause | None, ids: list[str]) -> None:
    require_pending(ids, [each.id for each in pause.interrupts] if pause else [])


def require_pending(ids: list[str], pending: list[str]) -> None:
    if unknown := [key for key in ids if key not in pending]:
        raise Conflict(f"The interrupt `{unknown[0]}` is unknown or already answered.", code="not_waiting")
