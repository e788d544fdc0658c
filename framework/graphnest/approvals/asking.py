"""The two steps of every approval inside a run: storing the question, and getting the verdict or pausing."""

import json
from functools import partial
from typing import Any

from msgspec.structs import replace

from graphnest.approvals.question import Question
from graphnest.approvals.record import Record
from graphnest.approvals.settings import ApprovalSettings
from graphnest.approvals.store import ApprovalStore, approval_id
from graphnest.approvals.waits import WAIT, Waits
from graphnest.context import RunContext
from graphnest.errors import Conflict, StartupError
from graphnest.runs import Key
from graphnest.storage import Scheduler
from graphnest.webhooks import Webhooks

OUTPUT = "approvals"


class Asking:
    def __init__(
        self, store: ApprovalStore, settings: ApprovalSettings, scheduler: Scheduler, webhooks: Webhooks
    ) -> None:
        if settings.approval_webhook_url and not webhooks.enabled:
            raise StartupError(
                "`GRAPHNEST_APPROVAL_WEBHOOK_URL` gets signed events. Set `GRAPHNEST_WEBHOOK_SECRET` too."
            )
        self._webhooks = webhooks
        self._store, self._settings, self._scheduler = store, settings, scheduler

    async def open(self, run: RunContext, seed: object, question: Question, **facts: Any) -> Record:
        """The approval that `seed` names. It is stored if it is new."""
        key = key_of(run)
        id = approval_id(key, seed)
        if record := await self._store.get(key, id):
            return record
        if question.webhook:
            await self._webhooks.check_url(question.webhook)
        draft = question.record(id, run.caller, self._settings)
        payload = run.secrets.scrub_json(draft.payload)
        draft = replace(draft, payload=payload, thread_id=run.thread_id, execution_id=run.execution_id, **facts)
        Waits.of(run).asked_anew()
        _list(run, id)
        # What led to the question is stored first, so that a crash cannot put another plan behind this approval.
        run.journal.entry("approval opened", id, tuple).record(True)
        await run.commit()
        record = await self._store.add(draft)
        self._scheduler.wake(self._store.table, record.check_at or record.expires_at)
        return record

    async def verdict(self, run: RunContext, record: Record) -> Record:
        """`record` if it is decided. Otherwise the run pauses."""
        pending = record.status == "pending"
        if not record.agent_id:
            entry = run.journal.entry(WAIT, record.id, tuple)
            if record.status == "approved" and not record.tool and run.durability and entry.value != "":
                await self._store.change(record, partial(_used, run.idempotency_key, run.run_id))
            entry.record(record.id if pending else "")
        if pending:
            _list(run, record.id)
            Waits.of(run).pause(record.view())
        if OUTPUT in run.outputs:
            run.outputs[OUTPUT] = [each for each in run.outputs[OUTPUT] if each["id"] != record.id]
        return record


def key_of(run: RunContext) -> Key:
    return Key(run.caller.owner, run.thread_id)


def edited_arguments(record: Record) -> dict[str, Any] | None:
    return dict(json.loads(record.edited)["arguments"]) if record.edited else None


def _used(place: str, run_id: str, record: Record) -> Record | None:
    """A rollback takes back the journal, but not what the node did. Only another attempt of the same run may repeat."""
    if record.used[0] == place and record.used[1] != run_id:
        message = "An earlier run acted on this approval and was undone. Send the request again, for a new approval."
        raise Conflict(message, code="approval_used")
    return None if record.used[1] else replace(record, used=(place, run_id))


def _list(run: RunContext, id: str) -> None:
    if {"id": id} not in (listed := run.outputs.setdefault(OUTPUT, [])):
        listed.append({"id": id})
