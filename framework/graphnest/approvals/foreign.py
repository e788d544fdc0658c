"""Waiting for an approval that another service owns."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Protocol

from graphnest.approvals.asking import Asking
from graphnest.approvals.question import Question
from graphnest.approvals.record import Approval, Status
from graphnest.approvals.settings import MAX_HOURS
from graphnest.approvals.waits import may_pause
from graphnest.context import Caller, current_run

FIRST_POLL_SECONDS = 0.25
_GRACE_HOURS = 0.1


class ApprovalOwners(Protocol):
    """Reaches other services' approvals for `caller`, outside any run. A call that raises is made again later."""

    async def status(self, caller: Caller, agent_id: str, approval_id: str) -> Status:
        """As `GET /approvals/{id}` there gives it. For an approval that is gone, return `withdrawn`."""

    async def withdraw(self, caller: Caller, agent_id: str, approval_id: str) -> None:
        """`POST /approvals/{id}/withdraw` there. An approval that is decided or gone is no failure."""


class ForeignApprovals:
    """A local record stands in for the other service's: it guards the pause, joins the reply, and polls its owner."""

    def __init__(self, asking: Asking) -> None:
        self.owners: ApprovalOwners | None = None
        self._asking = asking

    async def wait(self, agent_id: str, pending: Mapping[str, Any]) -> Approval:
        """Pause for the approval that `agent_id` answered a call with, given as JSON. The call is then made again.

        It returns only if the stand-in is closed: call again unless that says `withdrawn` or `expired`.
        """
        run = current_run()
        left = (datetime.fromisoformat(pending["expires_at"]).timestamp() - time.time()) / 3600
        question = Question(
            payload=pending["payload"],
            approvers=pending["approvers"],
            expires_in_hours=min(max(left, 0) + _GRACE_HOURS, MAX_HOURS),
        )
        facts = {"agent_id": agent_id, "foreign_id": pending["id"], "tool": pending.get("tool") or "", "webhook": ""}
        async with may_pause(run):
            seed, check_at = [agent_id, pending["id"]], time.time() + FIRST_POLL_SECONDS
            record = await self._asking.open(run, seed, question, check_at=check_at, **facts)
            return (await self._asking.verdict(run, record)).view()
