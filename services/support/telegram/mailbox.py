"""What a chat is still owed. There is one record for each chat, so its answers go out in order."""

import time
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from graphnest.storage import Collection

REMEMBERED_RUNS = 200


class Mailbox(Struct, frozen=True):
    """`parts_sent` and `failures` are those of the first `waiting` run."""

    waiting: tuple[str, ...] = ()
    delivered: tuple[str, ...] = ()
    parts_sent: int = 0
    failures: int = 0
    not_before: float = 0

    def with_run(self, run_id: str) -> Self:
        is_known = run_id in self.waiting or run_id in self.delivered
        return self if is_known else replace(self, waiting=(*self.waiting, run_id))

    def held(self, seconds: float, **progress: int) -> Self:
        """No replica picks it up for that long."""
        return replace(self, not_before=time.time() + seconds, **progress)

    def without(self, run_id: str) -> "Mailbox":
        waiting = tuple(each for each in self.waiting if each != run_id)
        return Mailbox(waiting, (*self.delivered, run_id)[-REMEMBERED_RUNS:])


MAILBOXES = Collection("telegram_mailboxes", Mailbox, due=lambda box: box.not_before if box.waiting else None)
