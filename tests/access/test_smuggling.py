"""Ids, identity and LangGraph's internal keys in a body lose to the server's, on every route that starts a run."""

import copy

from graphnest.testing import TestApp
from tests.access.desk import STARTS_A_RUN, Desk, DeskModule, requests, send
from tests.support.people import ANN, AUTH, BOB, BOSS, As, ok
from tests.support.waiting import eventually

FORGED = "forged"
IDS = dict.fromkeys(("run_id", "checkpoint_id", "assistant_id", "execution_id", "token"), "none") | {"name": "think"}
SMUGGLED = {
    **dict.fromkeys(("run_id", "execution_id", "assistant_id", "thread_id", "user_id", "tenant_id"), FORGED),
    **dict.fromkeys(("checkpoint_ns", "langgraph_node", "langgraph_auth_user_id", "__pregel_task_id"), FORGED),
    "__pregel_checkpointer": None,
    "__pregel_resuming": True,
    "__graphnest_relayed": FORGED,
}
OUTRIGHT = {"run_id": FORGED, "user_id": FORGED, "cleared": [FORGED], "caller": {"user_id": FORGED}, "parent": FORGED}


def smuggling(route, body):
    """The body, with the keys wherever the route takes free ones."""
    if isinstance(body, list):
        return [smuggling(route, each) for each in body]
    if route == "POST /mcp":
        return {**body, "params": {**body["params"], "_meta": SMUGGLED}, **OUTRIGHT}
    if route == "POST /v1/chat/completions":
        return {**body, "metadata": SMUGGLED, "user": "bob"}
    if "/runs" not in route:
        return {**body, "settings": {"custom_settings": SMUGGLED}, "secrets": {"user_id": "a secret value"}}
    tick = {"schedule": "* * * * * *", "multitask_strategy": "reject"} if "crons" in route else {}
    return {**body, **tick, "metadata": SMUGGLED, "config": {"configurable": SMUGGLED, "metadata": SMUGGLED}}


def with_fields(body, fields):
    if isinstance(body, list):
        return [with_fields(each, fields) for each in body]
    body = copy.deepcopy(body)
    (body["params"]["arguments"] if "jsonrpc" in body else body).update(fields)
    return body


def check(seen):
    for text, run, config in seen:
        assert run.caller.owner == ("acme", "ann"), text
        assert FORGED not in (run.thread_id, run.run_id, run.execution_id, run.assistant_id), text
        configurable = config["configurable"]
        assert [configurable[name] for name in ("thread_id", "run_id", "user_id")] == [run.thread_id, run.run_id, "ann"]
        assert [name for part in (configurable, config["metadata"]) for name in part if part[name] == FORGED] == []


async def test_the_servers_values_win_at_the_start_and_when_another_replica_resumes_after_a_restart(mongo_url):
    texts = {route: f"wait {route}" for route in STARTS_A_RUN}
    async with TestApp(DeskModule, env=AUTH, database_url=mongo_url) as one:
        ann, first = As(one, ANN), one.get(Desk).seen
        await As(one, BOB).say("bob's", thread_id=FORGED)
        first.clear()
        for number, route in enumerate(STARTS_A_RUN):
            ids = IDS | {"thread_id": f"t{number}"}
            ok(await ann.post("/threads", thread_id=ids["thread_id"]))
            options = requests(ids, texts[route])[route]
            for name, value in OUTRIGHT.items():
                refused = await send(ann, route, ids, **options | {"json": with_fields(options["json"], {name: value})})
                assert refused.status_code in (400, 422) or refused.json()["result"]["isError"], (route, name)
            response = await send(ann, route, ids, **options | {"json": smuggling(route, options["json"])})
            assert response.is_success, (route, response.text)

        async def all_wait():
            return {each["payload"] for each in await ann.inbox()} == set(texts.values())

        await eventually(all_wait)
        for cron in ok(await ann.post("/runs/crons/search")):
            await send(ann, "DELETE /runs/crons/{cron_id}", cron)

    async with (
        TestApp(DeskModule, env=AUTH, database_url=mongo_url) as one,
        TestApp(DeskModule, env=AUTH, database_url=mongo_url) as two,
    ):
        for number, approval in enumerate(await As(two, BOSS).inbox(status="pending")):
            ok(await As((one, two)[number % 2], BOSS).decide(approval))
        await eventually(lambda: {each[0] for app in (one, two) for each in app.get(Desk).seen} == set(texts.values()))
        check(first + one.get(Desk).seen + two.get(Desk).seen)
        assert await As(two, BOB).texts(FORGED) == ["bob's"] * 2
