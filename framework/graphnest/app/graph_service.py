"""The injectable face of the service."""

from typing import Any

from graphnest.approvals import Approval, Decisions, Verdict
from graphnest.callbacks import ClickResult, Clicks
from graphnest.context import Caller
from graphnest.runs import Conversations, Runs


class GraphService(Conversations):
    """Generate, stream, click and decide as a named caller, with the rules of the HTTP routes."""

    def __init__(self, runs: Runs, clicks: Clicks, decisions: Decisions) -> None:
        super().__init__(runs)
        self._clicks, self._decisions = clicks, decisions

    async def click(self, caller: Caller, token: str, *, platform: str | None = None) -> ClickResult:
        """Click one of the caller's buttons."""
        return await self._clicks.click(caller, token, platform)

    async def decide(
        self,
        caller: Caller,
        approval_id: str,
        decision: str,
        *,
        feedback: str | None = None,
        payload: Any = None,
        arguments: dict[str, Any] | None = None,
    ) -> Approval:
        """Decide `approved`, `rejected` or `request_changes`. The run goes on by itself, as its requester."""
        verdict = Verdict.of({"decision": decision, "feedback": feedback, "payload": payload, "arguments": arguments})
        return await self._decisions.decide(caller, approval_id, verdict)
