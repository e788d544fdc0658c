"""A run's secrets, and its run-scoped objects."""

import asyncio
import logging

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.types import interrupt

from graphnest import AbstractGraphBuilder, GraphnestError, PerRun, Provider, SecretsProvider, current_run
from graphnest.testing import TestApp
from tests.resilience.cues import hold, noted
from tests.support.calls import holds, say, send, start
from tests.support.graphs import chain, service

SENT, PROVIDED, KEY = "dummy-sent-secret", "dummy-provided-secret", "dummy-api-key-" + "k" * 32


class Vault:
    async def secrets_for(self, caller):
        return {"sent": "overridden", "provided": f"{PROVIDED}-{caller.user_id}"}


@tool
async def call_crm(token: str) -> str:
    """Takes a credential."""
    return "ok"


async def test_secrets_reach_nodes_and_are_in_no_record_log_stream_or_error(database_url, caplog):
    seen = []

    async def use(state):
        run, verb = current_run(), state["messages"][-1].content
        seen.append(both := dict(run.secrets))
        run.note(f"using {both}")
        await call_crm.ainvoke({"token": both["sent"]})
        if verb == "raise":
            raise RuntimeError(f"refused {both}")
        if verb == "refuse":
            raise GraphnestError(f"refused {both}", upstream={"echoed": both})
        return {"messages": [AIMessage(interrupt("?"))]}

    caplog.set_level(logging.INFO)
    overrides, env = [Provider(SecretsProvider, use_class=Vault)], {"GRAPHNEST_API_KEYS": KEY}
    async with TestApp(service(chain(use)), overrides=overrides, database_url=database_url, env=env) as app:
        app.client.headers["X-User-Id"] = "ann"
        told = ""
        for verb in ("raise", "refuse", "pause"):
            for path in ("/generate", "/stream"):
                body = {"message": verb, "thread_id": verb + path, "secrets": {"sent": SENT}}
                told += (await app.client.post(path, json=body, headers={"Idempotency-Key": verb + path})).text
        assert seen == [{"sent": SENT, "provided": f"{PROVIDED}-ann"}] * 6
        await say(app.client, None, "pause/stream", resume="done")
    assert seen[-1]["sent"] == "overridden", "A request's secrets do not outlive its run."
    assert all("[secret]" in text for text in (told, caplog.text)) and holds(database_url, "[secret]")
    for secret in (SENT, PROVIDED, KEY):
        assert (secret in told, secret in caplog.text, holds(database_url, secret)) == (False, False, False), secret


class Session: ...


@pytest.fixture
async def scoped():
    """A service whose node uses a run-scoped session, and the way in which each session was closed."""
    closed = []

    async def session():
        try:
            yield Session()
        except BaseException as error:
            await asyncio.sleep(0.02)
            closed.append(type(error).__name__)
            raise
        await asyncio.sleep(0.02)
        if closed[-1:] == ["CancelledError"]:
            raise RuntimeError("The transaction could not be committed.")
        closed.append("cleanly")

    class Builder(AbstractGraphBuilder):
        version = "1.0.0"

        def __init__(self, sessions: PerRun[Session]):
            self.sessions = sessions

        async def build_graph(self):
            async def work(state):
                await self.sessions.get()
                match state["messages"][-1].content:
                    case "raise":
                        raise LookupError
                    case "hold":
                        await hold("a")
                    case "ask":
                        interrupt("?")

            return chain(work)

    async with TestApp(service(Builder, providers=[Provider(Session, use_factory=session, scope="run")])) as app:
        yield app.client, closed


async def test_the_run_scope_closes_before_the_reply_and_at_each_pause(scoped):
    client, closed = scoped
    assert ((await say(client, "ask"))["status"], closed) == ("waiting", ["cleanly"])
    assert ((await say(client, resume="yes"))["status"], closed) == ("success", ["cleanly"] * 2)


async def test_the_run_scope_sees_the_failure_or_cancel_and_its_own_failure_fails_the_run(scoped):
    client, closed = scoped
    assert ((await send(client, "raise")).status_code, closed) == (500, ["LookupError"])
    await start(client, "hold")
    await noted("a")
    failed = await send(client, "hi", multitask_strategy="interrupt")
    assert closed == ["LookupError", "CancelledError"]
    assert (failed.status_code, "could not be committed" in failed.text) == (500, True)
