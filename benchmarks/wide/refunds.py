"""A service whose every turn offers a button and waits for a manager, and the calls of those who use it."""

import asyncio
import uuid
from contextlib import ExitStack, closing
from typing import Any

import httpx
import orjson
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState

from benchmarks.apps.graphs import Graph, chat
from benchmarks.load.connection import Connection, Request
from benchmarks.wide.databases import in_bulk
from benchmarks.wide.services import service
from benchmarks.wide.stage import KEY
from benchmarks.wide.timing import Stopwatch, expect, untimed
from graphnest import AbstractGraphBuilder, ApprovalClient, Buttons, CallbackContext, CallbackResult, callback

CUSTOMER, MANAGER = {"X-User-Id": "customer"}, {"X-User-Id": "approver", "X-Roles": "manager"}
_CLIENTS, _PAGE = 48, 50


class Refunds(AbstractGraphBuilder):
    version = "1.0.0"

    def __init__(self, approvals: ApprovalClient, buttons: Buttons) -> None:
        self._approvals, self._buttons = approvals, buttons

    @callback("remind")
    async def remind(self, context: CallbackContext) -> CallbackResult:
        return CallbackResult(True, f"Reminded of {context.params['order']}.")

    async def refund(self, state: MessagesState) -> dict[str, Any]:
        order = {"order": str(state["messages"][-1].content)}
        await self._buttons.create("remind", params=order)
        return {"messages": [AIMessage((await self._approvals.ask(order, approvers=["manager"])).status)]}

    async def build_graph(self) -> Graph:
        return chat(self.refund)


RefundsModule = service(builders=[Refunds])


class Desk:
    """Each probe finishes the thread that it starts, so the number that wait stays the same."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client, self._waiting = client, 0

    async def fill(self, size: int) -> None:
        """Real turns until `size` wait, since what a turn leaves in the server is part of the cost."""
        idle = asyncio.Queue[Connection]()
        headers = {"X-API-Key": KEY, "Content-Type": "application/json", **CUSTOMER}

        async def add(_: int) -> None:
            connection = await idle.get()
            expect((await connection.send(Request("/generate", orjson.dumps(_order()), headers))).status, 200)
            idle.put_nowait(connection)

        with ExitStack() as stack:
            for _ in range(_CLIENTS):
                idle.put_nowait(stack.enter_context(closing(await Connection.open(self._client.base_url.port or 80))))
            await in_bulk(size - self._waiting, add, _CLIENTS)
        self._waiting = size
        expect((await untimed(self._client.get("/versions")))["versions"][0]["waiting"], size)

    async def inbox(self, watch: Stopwatch) -> None:
        page = await watch.json(self._client.get(f"/approvals?status=pending&limit={_PAGE}", headers=MANAGER))
        expect([each["status"] for each in page["approvals"]], ["pending"] * min(self._waiting, _PAGE))

    async def click(self, watch: Stopwatch) -> None:
        reply = await self._ask()
        click = {"token": reply["buttons"][0]["token"]}
        clicked = await watch.json(self._client.post("/callback", json=click, headers=CUSTOMER))
        expect(clicked["message"], f"Reminded of {reply['thread_id']}.")
        await self._approve(reply, Stopwatch())

    async def decision(self, watch: Stopwatch) -> None:
        await self._approve(await self._ask(), watch)

    async def _ask(self) -> Any:
        return await untimed(self._client.post("/generate", json=_order(), headers=CUSTOMER))

    async def _approve(self, reply: Any, watch: Stopwatch) -> None:
        approval = f"/approvals/{reply['approvals'][0]['id']}"
        await watch.json(self._client.post(f"{approval}/decision", json={"decision": "approved"}, headers=MANAGER))
        run_id = (await untimed(self._client.get(approval)))["resume_run_id"]
        state = await untimed(self._client.get(f"/threads/{reply['thread_id']}/runs/{run_id}/join", headers=CUSTOMER))
        expect(state["messages"][-1]["content"], "approved")


def _order() -> dict[str, str]:
    order = uuid.uuid4().hex
    return {"message": order, "thread_id": order}
