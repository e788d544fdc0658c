"""Resumes the threads whose approvals are closed."""

from msgspec.structs import replace

from graphnest.approvals.record import Record
from graphnest.approvals.store import ApprovalStore
from graphnest.errors import Conflict, NotFound
from graphnest.runs import RunRequest, Runs, Thread
from graphnest.runs.service import TOKEN_MODES
from graphnest.runs.state.store import ThreadStore


def awaited(thread: Thread | None) -> list[str]:
    """The ids of the approvals that the thread is paused on."""
    return [each.id for each in thread.pause.interrupts if each.guard == each.id] if thread and thread.pause else []


class Waker:
    """The resume carries no verdict, so there is nothing to forge: the node reads it from the record."""

    def __init__(self, store: ApprovalStore, runs: Runs, threads: ThreadStore) -> None:
        self._store, self._runs, self._threads = store, runs, threads

    async def wake(self, record: Record) -> bool:
        """Submit the resume, once, as the requester. Return False if that has to be tried again.

        A decision that comes before its pause needs no resume yet, as the pause's commit looks at the record.
        """
        if record.woken or not record.wake_id or not record.thread_id:
            return True
        if record.id not in awaited(await self._threads.get(record.key)):
            return True
        try:
            await self._runs.submit(record.requester, _resume(record))
        except (Conflict, NotFound):
            return False
        await self._store.change(record, lambda latest: replace(latest, woken=True))
        return True


def _resume(record: Record) -> RunRequest:
    return RunRequest(
        resume={record.id: "wake"},
        cleared=[record.id],
        run_id=record.wake_id,
        thread_id=record.thread_id,
        create_thread=False,
        stream_modes=TOKEN_MODES,
        stream_subgraphs=True,
    )
