import asyncio

import pytest
from mcp.server import Server
from mcp_types import CallToolResult, ListToolsResult, TextContent, Tool

from graphnest.tools import McpRuntimeClient
from tests.support.mcp_servers.hosted import Hosted
from tests.support.mcp_servers.shop import Shop
from tests.support.waiting import eventually
from tests.tools.harness import client_for, injector_for, run_with, server

BEARER = {"Authorization": "Bearer ${secret:crm}"}


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def host(shop):
    with Hosted(shop.server, legacy=True) as hosted:
        yield hosted


async def seen(client, **who):
    with run_with("*", **who):
        return (await client.execute_tool("whoami")).data["headers"]


def ended_sessions(host):
    return [headers["mcp-session-id"] for method, headers in host.requests if method == "DELETE"]


async def test_overlapping_users_share_no_list_session_or_credential():
    def holder(ctx):
        return ctx.request.headers["authorization"].removeprefix("Bearer token-")

    async def list_tools(ctx, params):
        return ListToolsResult(tools=[Tool(name=n, input_schema={"type": "object"}) for n in ("me", holder(ctx))])

    async def call_tool(ctx, params):
        return CallToolResult(content=[TextContent(text=f"{holder(ctx)} {ctx.request.headers['mcp-session-id']}")])

    async def visit(user, other):
        with run_with("*", user=user, secrets={"crm": f"token-{user}"}):
            assert [each.name for each in await client.get_tools()] == ["me", user]
            assert not (await client.execute_tool(other)).success
            return tuple((await client.execute_tool("me")).data.split())

    crm = Server("crm", on_list_tools=list_tools, on_call_tool=call_tool)
    with Hosted(crm, legacy=True, tokens={"token-ann", "token-bob"}) as hosted:
        async with injector_for(servers={"crm": server(hosted, headers=BEARER)}) as injector:
            client = injector.get(McpRuntimeClient)
            visits = await asyncio.gather(*(visit(*pair) for pair in [("ann", "bob"), ("bob", "ann")] * 4))
            with run_with("*", user="eve", secrets={"crm": "wrong"}):
                assert "refused access (HTTP 401)" in (await client.execute_tool("me")).error
            with run_with("*", user="ann"):
                assert "The run has no secret `crm`" in (await client.execute_tool("me")).error
            assert (await injector.health(60))["mcp:crm"].ok
    assert [user for user, _ in visits] == ["ann", "bob"] * 4
    assert len(set(visits)) == len({session for _, session in visits}) == 2


async def test_a_tool_fetched_outside_a_run_uses_each_callers_credentials(host):
    async with client_for(servers={"shop": server(host, headers=BEARER)}) as client:
        [whoami] = await client.get_tools(["whoami"])
        assert not any("authorization" in headers for _, headers in host.requests)
        for user in ("ann", "bob"):
            with run_with("*", user=user, secrets={"crm": f"token-{user}"}):
                assert "Bearer [secret]" in await whoami.ainvoke({})
            assert host.requests[-1][1]["authorization"] == f"Bearer token-{user}"


async def test_one_user_id_in_two_tenants_is_two_users(host):
    async with client_for(servers={"shop": server(host, per_user=True)}) as client:
        first, other, again = [(await seen(client, tenant=tenant))["mcp-session-id"] for tenant in "aba"]
    assert first == again != other


async def test_values_in_headers_stay_text(host, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "dummy-${secret:crm}")
    headers = {
        "X-Who": "${caller:tenant_id}/${caller:user_id}",
        "X-Roles": "${caller:roles}",
        "X-Key": "${env:SHOP_KEY}",
    }
    async with client_for(servers={"shop": server(host, headers=headers | BEARER)}) as client:
        saw = await seen(client, user="zoë\r\nX-Admin: 1", tenant="t", roles=("a,b", "c"), secrets={"crm": "token"})
        assert (saw["x-who"], saw["x-roles"], saw["x-key"]) == ("t/zo%C3%AB%0D%0AX-Admin:%201", "a%2Cb,c", "[secret]")
        assert host.requests[-1][1]["x-key"] == "dummy-${secret:crm}"
        with run_with("*", secrets={"crm": "a\r\nX-Admin: 1"}):
            assert "cannot go in a header" in (await client.execute_tool("whoami")).error


async def test_sessions_are_bounded_and_one_in_use_is_never_closed(shop, host):
    shop.open = False
    async with client_for(servers={"shop": server(host, per_user=True, max_sessions=2)}) as client:

        async def charge(user):
            with run_with("*", user=user):
                return await client.execute_tool("charge")

        busy = [asyncio.create_task(charge("ann"))]
        await eventually(lambda: shop.calls)
        idle = (await seen(client, user="bob"))["mcp-session-id"]
        busy.append(asyncio.create_task(charge("cy")))
        await eventually(lambda: len(shop.calls) == 2 and ended_sessions(host) == [idle])
        assert "already has 2 sessions in use" in (await charge("di")).error
        shop.open = True
        assert [result.success for result in await asyncio.gather(*busy)] == [True, True]
    assert len(ended_sessions(host)) == 4
