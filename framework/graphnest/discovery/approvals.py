"""Both ends of a wait for another service's approval. The service that owns a tool owns its approval."""

import asyncio
from contextlib import suppress
from typing import Any

from graphnest.approvals import Decisions, ForeignApprovals, Inbox, Status
from graphnest.config import ServiceInfo
from graphnest.context import Caller, Parent
from graphnest.discovery.transport import Transport
from graphnest.errors import Conflict, NotFound

STATUS, WITHDRAW = "graphnest/approval-status", "graphnest/approval-withdraw"
"""Methods of `/mcp` that only take another service's token."""
_ASK_SECONDS = 30
_AGAIN_SECONDS = 0.1


class SharedApprovals:
    def __init__(
        self, foreign: ForeignApprovals, inbox: Inbox, decisions: Decisions, transport: Transport, service: ServiceInfo
    ) -> None:
        self._foreign, self._inbox, self._decisions, self._transport = foreign, inbox, decisions, transport
        self._no_run = Parent(service.name, "", "")
        foreign.owners = self

    async def wait(self, service: str, pending: list[dict[str, Any]]) -> str | None:
        """Pause the run for these approvals. If all have closed, return None to call again, or why not to."""
        closed = await asyncio.gather(*(self._foreign.wait(service, each) for each in pending), return_exceptions=True)
        for each in closed:
            if isinstance(each, BaseException):
                raise each
            if each.status in ("withdrawn", "expired"):
                return f"The request to approve this call is {each.status}, so it was given up."
        await asyncio.sleep(_AGAIN_SECONDS)
        return None

    async def status(self, caller: Caller, agent_id: str, approval_id: str) -> Status:
        return await self._ask(caller, agent_id, STATUS, approval_id)

    async def withdraw(self, caller: Caller, agent_id: str, approval_id: str) -> None:
        await self._ask(caller, agent_id, WITHDRAW, approval_id)

    async def answer(self, caller: Caller, method: str, approval_id: str) -> dict[str, Any]:
        """The owner's side of `status` and `withdraw`, with the caller's own rights."""
        try:
            if method == WITHDRAW:
                with suppress(Conflict):
                    await self._decisions.withdraw(caller, approval_id)
            return {"status": (await self._inbox.get(caller, approval_id)).status}
        except NotFound:
            return {"status": "withdrawn"}

    async def _ask(self, caller: Caller, service: str, method: str, approval_id: str) -> Status:
        async with asyncio.timeout(_ASK_SECONDS):
            result = await self._transport.request(service, caller, self._no_run, method, {"id": approval_id})
        status: Status = result["status"]
        return status
