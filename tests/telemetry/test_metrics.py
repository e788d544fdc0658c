import asyncio

from prometheus_client.parser import text_string_to_metric_families

from graphnest import current_run
from graphnest.context import OPERATOR
from graphnest.context.usage import ModelUsage
from graphnest.runs import Conversations
from graphnest.telemetry.metrics import MAX_NAMES
from graphnest.testing import TestApp
from tests.support.graphs import chain, echo, service
from tests.support.waiting import eventually


async def scrape(app):
    """Samples by their name and then their labels' values."""
    families = text_string_to_metric_families((await app.client.get("/metrics")).text)
    samples = (sample for family in families for sample in family.samples)
    return {(s.name.removeprefix("graphnest_"), *dict(sorted(s.labels.items())).values()): s.value for s in samples}


async def test_requests_runs_tokens_cost_and_tools_are_counted(app, new_app):
    reply = await app.generate("hello there")
    await app.client.post("/generate", json={"message": "fail"})
    await eventually(lambda: counted(app, "runs_total", "error", "1.0.0"))
    samples = await scrape(app)
    assert samples["http_request_duration_seconds_count", "POST", "/generate", "200"] == 1
    assert samples["http_request_duration_seconds_count", "POST", "/generate", "500"] == 1
    assert samples["runs_total", "success", "1.0.0"] == 1
    assert samples["run_duration_seconds_count", "1.0.0"] == 2
    assert samples["model_tokens_total", "output", "scripted"] > reply["usage"]["output_tokens"] > 0
    assert samples["model_cost_dollars_total", "scripted"] == 0.5
    assert samples["tool_calls_total", "success", "now"] == 1
    async with new_app() as other:
        assert ("runs_total", "success", "1.0.0") not in await scrape(other)


async def counted(app, *sample):
    return (await scrape(app)).get(sample)


async def test_callers_and_models_cannot_make_new_series():
    async def invent(state):
        for number in range(MAX_NAMES + 50):
            current_run().trace("tool", name=f"invented-{number}", status="error")

    async with TestApp(service(chain(invent))) as app:
        await app.generate("hi")
        for number in range(3):
            await app.client.request(f"ODD{number}", f"/nowhere/{number}")
            await app.client.get(f"/threads/t{number}/runs/r/trace")
        samples = await scrape(app)
    assert samples["tool_calls_total", "error", "other"] == 50
    assert {name[1:]: value for name, value in samples.items() if name[0] == "http_request_duration_seconds_count"} == {
        ("POST", "/generate", "200"): 1,
        ("other", "other", "404"): 3,
        ("GET", "/threads/{thread_id}/runs/{run_id}/trace", "404"): 3,
    }


async def test_active_and_queued_runs_are_shown():
    release = asyncio.Event()

    async def hold(state):
        await release.wait()

    async with TestApp(service(chain(hold)), env={"GRAPHNEST_MAX_CONCURRENT_RUNS": 1}) as app:
        for _ in range(3):
            await app.get(Conversations).start(OPERATOR, message="hi")
        samples = await scrape(app)
        release.set()
    assert (samples["runs_active",], samples["runs_queued",]) == (1, 2)


async def test_metrics_and_modules_are_for_the_operator(app, end_user):
    modules = (await app.client.get("/modules")).json()
    assert "Clock" in [each["token"] for module in modules["modules"] for each in module["providers"]]
    for path in ("/metrics", "/modules"):
        assert (await app.client.get(path, headers={"X-User-Id": "ann"})).status_code == 403
    del app.client.headers["X-API-Key"]
    for path in ("/metrics", "/modules"):
        assert (await app.client.get(path)).status_code == 401
        assert (await app.client.get(path, headers=end_user)).status_code == 403


async def test_only_listed_origins_may_call_from_a_browser(new_app):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    listed, foreign = {"Origin": "https://app.test"}, {"Origin": "https://other.test"}
    async with new_app({"GRAPHNEST_CORS_ORIGINS": "https://app.test"}) as app:
        allowed = await app.client.options("/generate", headers=listed | asked)
        refused = await app.client.options("/generate", headers=foreign | asked)
        failed = await app.client.post("/generate", json={}, headers=listed)
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "https://app.test")
    assert refused.status_code == 400 and "access-control-allow-origin" not in refused.headers
    assert failed.status_code == 422 and "Content-Location" in failed.headers["access-control-expose-headers"]
    async with TestApp(service(chain(echo))) as app:
        assert "access-control-allow-origin" not in (await app.client.get("/health", headers=listed)).headers


async def test_what_another_service_spent_is_in_the_reply_but_not_in_the_metrics():
    async def spend(state):
        current_run().usage.add("claude@2025", 3, 4)
        current_run().usage.charge("orders", {"small": ModelUsage(1, 5, 6)})

    async with TestApp(service(chain(spend))) as app:
        assert set((await app.generate("hi"))["usage"]["models"]) == {"claude@2025", "small@orders"}
        await eventually(lambda: counted(app, "model_calls_total", "claude@2025"))
        assert not await counted(app, "model_calls_total", "small@orders")
