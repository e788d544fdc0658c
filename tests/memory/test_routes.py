import time

import jwt
import pytest
from langgraph_sdk.client import LangGraphClient
from langgraph_sdk.errors import PermissionDeniedError

from graphnest.context import Caller
from graphnest.memory import Memory
from tests.support.memory import embedding_app

KEY, JWT_SECRET = "k" * 32, "s" * 32
ANN = {"X-User-Id": "ann", "X-Tenant-Id": "acme"}


@pytest.fixture
async def app(model_server):
    async with embedding_app(model_server, env={"GRAPHNEST_API_KEYS": KEY, "GRAPHNEST_JWT_SECRET": JWT_SECRET}) as app:
        yield app


@pytest.fixture
def store(app):
    return LangGraphClient(app.client).store


async def test_the_sdk_puts_gets_searches_lists_and_deletes(store):
    await store.put_item(["notes", "food"], "drink", {"text": "green tea", "n": 1}, index=["text"], ttl=5)
    await store.put_item(["notes", "travel"], "a/b ?", {"text": "night train", "n": 2})
    item = await store.get_item(["notes", "travel"], "a/b ?", refresh_ttl=False)
    assert (item["namespace"], item["value"]["n"]) == (["notes", "travel"], 2) and item["created_at"]
    best, _ = (await store.search_items(["notes"], query="green tea"))["items"]
    assert (best["key"], best["score"]) == ("drink", pytest.approx(1))
    assert (await store.search_items([], filter={"n": {"$gt": 1}}))["items"] == [{**item, "score": None}]
    assert await store.list_namespaces(suffix=["food"]) == {"namespaces": [["notes", "food"]]}
    await store.delete_item(["notes", "food"], "drink")
    assert await store.get_item(["notes", "food"], "drink") is None


async def test_a_user_sees_only_their_own(app, store):
    await store.put_item(["memory"], "k", {"a": 1}, headers=ANN)
    for other in ({}, {**ANN, "X-User-Id": "bob"}, {**ANN, "X-Tenant-Id": "globex"}):
        assert await store.get_item(["memory"], "k", headers=other) is None
        assert await store.search_items([], query="a", headers=other) == {"items": []}
        assert await store.list_namespaces(headers=other) == {"namespaces": []}
        await store.delete_item(["memory"], "k", headers=other)
    assert await app.get(Memory).of(Caller("ann", "acme")).get("k") == {"a": 1}


@pytest.mark.parametrize("scope", ["tenant", "global"])
async def test_only_the_operator_reaches_the_wider_scopes(app, store, scope):
    await store.put_item(["memory"], "k", {"a": 1}, headers={"X-Tenant-Id": "acme"}, params={"scope": scope})
    assert await app.get(Memory).of(Caller("ann", "acme")).get("k", scope=scope) == {"a": 1}
    with pytest.raises(PermissionDeniedError, match="Only the operator"):
        await store.get_item(["memory"], "k", headers=ANN, params={"scope": scope})


async def test_an_end_user_needs_state_write(app, store):
    def bearer(scope):
        token = jwt.encode({"sub": "ann", "scope": scope, "exp": time.time() + 600}, JWT_SECRET)
        return {"Authorization": f"Bearer {token}"}

    del app.client.headers["X-API-Key"]
    with pytest.raises(PermissionDeniedError, match="state:write"):
        await store.search_items([], headers=bearer(""))
    assert await store.search_items([], headers=bearer("state:write")) == {"items": []}


async def test_bad_requests_are_refused(app):
    item = {"namespace": ["a"], "key": "k", "value": {}}
    for change in [{"namespace": []}, {"namespace": ["a.b"]}, {"namespace": ["langgraph"]}, {"ttl": -1}, {"x": 1}]:
        assert (await app.client.put("/store/items", json=item | change)).status_code == 422, change
    for body in [{"limit": 10**6}, {"namespace_prefix": [""]}, {"filter": {"a": {"$gt": "soon"}}}]:
        assert (await app.client.post("/store/items/search", json=body)).status_code == 422, body
    assert (await app.client.get("/store/items?namespace=a..b&key=k")).status_code == 422
