"""A submitted run, as its submitter holds it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphnest.runs.state.run import Run
from graphnest.runs.state.thread import Key

if TYPE_CHECKING:
    from graphnest.runs.execution.attempt import Attempt


@dataclass(slots=True, weakref_slot=True, eq=False)
class Ticket:
    """`run` is as it stood when the ticket was made. A local attempt attaches itself, so none of it is missed."""

    key: Key
    run: Run
    attempt: "Attempt | None" = None
    polled_at: float = float("-inf")

    @property
    def ids(self) -> dict[str, Any]:
        """What an error tells a caller so that it can find the run again."""
        return {"run_id": self.run.id, "thread_id": self.key.thread_id}
