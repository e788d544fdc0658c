import re
from pathlib import Path

import pytest

import graphnest.console
from graphnest.testing import TestApp
from tests.support.graphs import Chat, service

STATIC = Path(graphnest.console.__file__).with_name("static")


@pytest.fixture
async def client():
    async with TestApp(service(Chat), env={"GRAPHNEST_API_KEYS": "key"}) as app:
        del app.client.headers["X-API-Key"]
        yield app.client


async def test_every_file_is_public_under_a_strict_policy_and_nothing_else_is(client):
    page = await client.get("/console")
    policy = page.headers["Content-Security-Policy"]
    assert page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert (await client.get("/console", headers={"If-None-Match": page.headers["ETag"]})).status_code == 304
    assert (await client.get("/console/")).headers["Location"] == "../console"

    for path in (each for each in STATIC.rglob("*.*") if each.name != "index.html"):
        assert (await client.get(f"/console/{path.relative_to(STATIC).as_posix()}")).content == path.read_bytes()
    for name in ("missing.js", "js", "%2e%2e/module.py"):
        assert (await client.get(f"/console/{name}")).status_code == 404
    assert not [path for path in (await client.get("/openapi.json")).json()["paths"] if "console" in path]


def test_no_script_turns_text_into_markup():
    scripts = {path.name: path.read_text() for path in STATIC.rglob("*.js")}
    assert "main.js" in scripts
    assert not [name for name, text in scripts.items() if re.search(r"(inner|outer|Adjacent)HTML|DOMParser", text)]
