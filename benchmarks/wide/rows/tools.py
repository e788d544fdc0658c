"""A tool loop that finds its tool in another service, and plain calls across services."""

from functools import partial
from random import Random
from typing import Any

from benchmarks.wide.services import receipt, service, text
from benchmarks.wide.stage import LINEAR, LOOK_UP, Group, Row, Stage
from benchmarks.wide.timing import Probe, Stopwatch, expect
from graphnest import McpRuntimeClient, ReasonerContext, ToolCallConfig, reasoner, tool
from graphnest.testing import ScriptedModel, TestApp, tool_call

_USUAL_TOOLS = 100


class Orchestrator:
    def __init__(self, tools: McpRuntimeClient) -> None:
        self._tools = tools

    @reasoner("ask")
    async def ask(self, ctx: ReasonerContext[dict[str, str]]) -> str:
        """Lazy at both sizes, or else they would do different jobs."""
        return (await ctx.ai_with_tools("Sign it.", tools=ToolCallConfig(schema_hydration="lazy"))).text

    @reasoner("call")
    async def call(self, ctx: ReasonerContext[dict[str, str]]) -> Any:
        result = await self._tools.execute_tool(ctx.input["tool"], {"passage": ctx.input["passage"]})
        return result.error or result.data


def _signer(number: int) -> Any:
    """An even one is idempotent, and so answers at once. An odd one runs as a child."""

    async def sign(self: object, passage: str) -> str:
        return receipt([str(number), passage])

    sign.__doc__ = f"Signs with seal{number}x. {text(number, 15)}"
    return tool(name=f"sign_{number}", shared=True, idempotent=number % 2 == 0)(sign)


async def _services(stage: Stage, tools: int) -> tuple[TestApp, ScriptedModel]:
    database, model = stage.new_database(), ScriptedModel()
    signers = type("Signers", (), {f"sign_{number}": _signer(number) for number in range(tools)})
    await stage.start(service("notary", providers=[signers]), database)
    return await stage.start(service(providers=[Orchestrator]), database, overrides=[model.override()]), model


async def _loop(stage: Stage, tools: int) -> Probe:
    (app, model), draws = await stage.once(_services, tools), Random(tools)

    async def probe(watch: Stopwatch) -> None:
        number = draws.randrange(0, tools, 2)
        find = tool_call("find_tools", query=f"signs with seal{number}x")
        model.add(find, tool_call(f"notary__sign_{number}", passage="A deed."), lambda messages: messages[-1].text)
        reply = await watch.json(app.client.post("/reasoners/ask", json={"input": {}}))
        expect(reply["output"], receipt([str(number), "A deed."]))

    return probe


async def _capabilities(stage: Stage, tools: int) -> Probe:
    app, _ = await stage.once(_services, tools)

    async def probe(watch: Stopwatch) -> None:
        found = await watch.json(app.client.get("/discovery/capabilities?agent_id=notary"))
        expect(len(found["capabilities"]), tools)

    return probe


async def _call(number: int, stage: Stage, tools: int, words: int = 30) -> Probe:
    (app, _), passage = await stage.once(_services, tools), text(words, words)
    body = {"input": {"tool": f"notary__sign_{number}", "passage": passage}}

    async def probe(watch: Stopwatch) -> None:
        reply = await watch.json(app.client.post("/reasoners/call", json=body))
        expect(reply["output"], receipt([str(number), passage]))

    return probe


async def _large_call(stage: Stage, words: int) -> Probe:
    return await _call(1, stage, 2, words)


GROUP = Group(
    "tools",
    [
        Row("discovery-loop", _USUAL_TOOLS, "tools", LINEAR, _loop),
        Row("capabilities", _USUAL_TOOLS, "tools", LINEAR, _capabilities),
        Row("remote-call", _USUAL_TOOLS, "tools", LOOK_UP, partial(_call, 0), repeats=15),
        Row("child-call", _USUAL_TOOLS, "tools", LOOK_UP, partial(_call, 1), repeats=15),
        Row("child-call-argument", 2000, "words", LINEAR, _large_call),
    ],
)
