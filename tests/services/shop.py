"""`support` and `orders` on one database, talking over loopback, with a scripted model."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from graphnest.testing import ScriptedModel, TestApp, tool_call
from services.orders.module import OrdersModule
from services.support.module import SupportModule
from tests.services.project import config
from tests.support.waiting import eventually

ENV = {"GRAPHNEST_API_KEYS": "test-key", "GRAPHNEST_DISCOVERY_SECONDS": 0.05}
CUSTOMER = {"X-User-Id": "customer"}
MANAGER = {"X-User-Id": "boss", "X-Roles": "manager"}


def repeat_result(messages):
    return messages[-1].text


async def call_tool(client, name, arguments=None, headers=CUSTOMER, key=None):
    """An MCP call, whose result is `data` or, if it failed, the error's text."""
    params = {"name": name, "arguments": arguments or {}, "_meta": {"graphnest/idempotency-key": key} if key else {}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    response = await client.post("/mcp", json=body, headers={"Accept": "application/json", **headers})
    result = response.raise_for_status().json()["result"]
    text = result["content"][0]["text"]
    return text if result["isError"] else json.loads(text)


async def paid_order(client, sku, headers=CUSTOMER):
    order = await call_tool(client, "place_order", {"items": [{"sku": sku}]}, headers)
    return (await call_tool(client, "pay", {"order_id": order["order_id"]}, headers))["order_id"]


@dataclass
class Shop:
    support: TestApp
    orders: TestApp
    model: ScriptedModel

    def will_call(self, name, **arguments):
        """The model calls the tool, then repeats its result."""
        self.model.add(tool_call(name, **arguments), repeat_result)

    async def say(self, message, headers=CUSTOMER):
        response = await self.support.client.post(
            "/generate", json={"message": message, "thread_id": "t"}, headers=headers
        )
        assert response.is_success, response.text
        return response.json()

    async def click(self, token, headers=CUSTOMER):
        return await self.support.client.post("/callback", json={"token": token}, headers=headers)

    async def order(self, order_id, headers=CUSTOMER):
        return await call_tool(self.orders.client, "get_order", {"order_id": order_id}, headers)

    async def pending(self):
        response = await self.orders.client.get("/approvals?status=pending", headers=MANAGER)
        return response.raise_for_status().json()["approvals"]

    async def decide(self, decision, headers=MANAGER, **body):
        [approval] = await eventually(self.pending)
        path = f"/approvals/{approval['id']}/decision"
        return await self.orders.client.post(path, json={"decision": decision, **body}, headers=headers)


def orders_app(database_url):
    return TestApp(OrdersModule, database_url=database_url, config=config(), env=ENV, live=True)


def support_app(database_url, model, **env):
    return TestApp(
        SupportModule, overrides=[model.override()], database_url=database_url, config=config(), env=ENV | env
    )


@asynccontextmanager
async def open_shop(database_url, **env):
    model = ScriptedModel([])
    async with orders_app(database_url) as orders, support_app(database_url, model, **env) as support:
        yield Shop(support, orders, model)
