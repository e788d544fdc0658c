"""The inbox, the remote client, and outside approval systems."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from graphnest.approvals import RemoteApprovalClient
from graphnest.errors import GraphnestError, StartupError, TimedOut
from graphnest.testing import TestApp
from tests.support import webhooks
from tests.support.bank import BankModule
from tests.support.people import ANN, AUTH, BOB, KEY, As, end_user, ok, refusal, user


async def test_the_inbox_pages_through_own_and_roles_approvals_once_each(database_url):
    async with TestApp(BankModule, env=AUTH, database_url=database_url) as app:
        boss, roles = As(app, user("boss", "a", "b")), [["a"], ["b"], ["a", "b"], ["c"], []]
        made = [ok(await As(app, ANN).post("/approvals", payload=n, approvers=roles[n % 5])) for n in range(10)]
        ok(await boss.post("/approvals", payload=10))
        ok(await boss.decide(made[1], "rejected"))

        seen, query = [], {"status": "pending", "limit": 2}
        while query.get("cursor", "first"):
            page = ok(await boss.get("/approvals", **query))
            seen += [each["payload"] for each in page["approvals"]]
            query["cursor"] = page["next_cursor"]
        assert seen == [10, 7, 6, 5, 2, 0]
        assert [each["payload"] for each in await boss.inbox(status="rejected")] == [1]
        assert [each["payload"] for each in await As(app).inbox(requested_by="boss", limit=1)] == [10]
        anyone = As(app, end_user("eve", scope="approvals:decide"))
        assert [each["payload"] for each in await anyone.inbox()] == [10, 9, 4]

        assert (await anyone.post("/approvals", payload=1)).status_code == 403
        assert (await boss.post("/approvals", payload="x" * 2**20)).status_code == 413
        for bad in ({"approval_request_url": "javascript:x"}, {"expires_in_hours": 0}, {"approvers": [""]}):
            assert (await boss.post("/approvals", **bad)).status_code == 422
        for bad in ({"status": "open"}, {"limit": 201}):
            assert (await boss.get("/approvals", **bad)).status_code == 422


async def test_the_remote_client_requests_and_polls_by_either_id():
    async with TestApp(BankModule, env=AUTH, live=True) as app:
        client = RemoteApprovalClient(app.url, api_key=KEY)
        request = await client.request_approval("job-1", payload={"a": 1}, approval_request_id="req-1")
        assert await client.request_approval("job-1", payload={"a": 1}, approval_request_id="req-1") == request
        assert await client.get_approval_status("job-1") == request
        other = await As(app).post("/approvals", execution_id="job-1", payload={"a": 2}, approval_request_id="req-1")
        assert (other.status_code, other.json()["code"]) == (409, "request_id_reused")
        with pytest.raises(TimedOut):
            await client.wait_for_approval(request.id, timeout=0.05)
        with pytest.raises(GraphnestError, match="There is no approval"):
            await RemoteApprovalClient(app.url, api_key=KEY, headers=BOB).wait_for_approval(request.id)

        waiting = asyncio.create_task(client.wait_for_approval("job-1", poll_interval=0.01, max_interval=0.05))
        ok(await As(app).decide({"id": request.id}, feedback="fine"))
        assert ((await waiting).approved, (await waiting).feedback) == (True, "fine")
    with pytest.raises(TimedOut):
        await client.wait_for_approval(request.id, poll_interval=0.01, timeout=0.2)


def signed(body, secret=webhooks.SECRET):
    now, text = datetime.now(UTC), json.dumps(body)
    signature = Webhook(secret).sign("m1", now, text)
    headers = {"webhook-id": "m1", "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}
    return {"content": text, "headers": headers}


async def test_an_outside_system_is_told_and_decides_by_signed_webhooks():
    async with webhooks.Receiver() as receiver:
        env = AUTH | {"GRAPHNEST_APPROVAL_WEBHOOK_URL": receiver.url}
        with pytest.raises(StartupError, match="GRAPHNEST_WEBHOOK_SECRET"):
            await TestApp(BankModule, env=env).__aenter__()
        async with TestApp(BankModule, env=env | webhooks.ENV) as app:

            async def relay(**request):
                return await app.client.post("/approvals/webhook", **request)

            await As(app, ANN).say("tools refund:5")
            (event,) = await receiver.events(1)
            assert (event["type"], event["payload"]["arguments"]) == ("approval.requested", {"amount": 5})
            verdict = {"id": event["id"], "decision": "approved", "decided_by": "desk"}
            assert (await relay(json=verdict)).status_code == 401
            assert (await relay(**signed(verdict, "whsec_" + "A" * 32))).status_code == 401
            assert (await relay(**signed(event))).status_code == 422
            for _ in range(2):
                assert ok(await relay(**signed(verdict)))["decided_by"] == "desk"
            assert refusal(await relay(**signed(verdict | {"decision": "rejected"}))) == (409, "already_decided")
            assert (await As(app, ANN).texts())[-1] == "refunded 5"
            assert (await receiver.events(2))[1]["type"] == "approval.approved"

            ok(await As(app, ANN).post("/approvals", approval_request_id="T-7"))
            by_their_id = {"approval_request_id": "T-7", "decision": "rejected"}
            assert ok(await relay(**signed(by_their_id)))["status"] == "rejected"
            ok(await As(app, BOB).post("/approvals", approval_request_id="T-7"))
            assert refusal(await relay(**signed(by_their_id))) == (409, "ambiguous")


async def test_a_payload_too_deep_for_the_inbox_is_refused():
    async with TestApp(BankModule) as app:
        responses = [
            await app.client.post(
                "/approvals",
                content='{"payload":' + "[" * depth + "]" * depth + "}",
                headers={"Content-Type": "application/json"},
            )
            for depth in (100, 101, *range(800, 1000, 4))
        ]
        assert [response.status_code for response in responses[:3]] == [200, 422, 422]
        assert [response.text for response in responses[1:] if not response.is_client_error] == []
        assert len(await As(app).inbox()) == 1
