"""Our models against the stock wrappers: the same request, and the same final message from the same bytes."""

import random

import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, message_chunk_to_message
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from tests.models.harness import VENDORS, chat_model, in_run, streamed_text
from tests.support.model_server import Raw, Reply, Request, ToolCall
from tests.support.model_server.dialects import Anthropic, OpenAI

PIECES = ["Hello", " wörld", " 你好", " 🎉", "\n\n", "data: x", '"quoted"', "\\", " ", "\u2028", "[DONE]", "\r\n"]


@tool
def refund(amount: int, reason: str = "") -> str:
    """Refund an order."""
    return "done"


def stock_model(server, vendor):
    if vendor == "openai":
        return ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="k", stream_usage=True, max_tokens=99)
    return ChatAnthropic(model="gpt-4o", base_url=server.root, api_key="k", max_tokens=99)


def words(rng, most):
    return rng.choices(PIECES, k=rng.randint(0, most))


def random_reply(rng, with_tools):
    calls = [
        ToolCall("refund", {"amount": rng.randint(1, 9999), "reason": "".join(words(rng, 3))}, id=f"call_{n}")
        for n in range(rng.choice([0, 1, 3]) if with_tools else 0)
    ]
    reasoning = "Let me think." if with_tools and rng.random() < 0.5 else ""
    refusal = "I cannot help." if rng.random() < 0.2 else ""
    return Reply(words(rng, 12), calls, reasoning, refusal, usage=(rng.randint(1, 999), rng.randint(1, 999)))


def random_history(rng):
    history = [SystemMessage("Be brief.")]
    for n in range(rng.randint(0, 4)):
        text = "".join(words(rng, 4)) + "."
        history.append(HumanMessage(rng.choice([text, [{"type": "text", "text": text}]]), name=rng.choice([None, "u"])))
        if rng.random() < 0.5:
            history.append(AIMessage("", tool_calls=[{"name": "refund", "args": {"amount": n}, "id": f"c{n}"}]))
            history.append(ToolMessage(text, tool_call_id=f"c{n}", name="refund"))
        history.append(AIMessage(text, additional_kwargs=rng.choice([{}, {"refusal": None}, {"name": "a"}])))
    return [*history, HumanMessage("Go on.")]


def split_anywhere(rng, vendor, reply):
    request = Request("", {}, {"model": "gpt-4o", "stream_options": {"include_usage": True}}, 0)
    body = b"".join(event for _, event in (OpenAI if vendor == "openai" else Anthropic)(request, reply).events())
    if rng.random() < 0.3:
        body = b": a comment\r\n\r\n" + body.replace(b"\n", b"\r\n")
    cuts = sorted(rng.sample(range(1, len(body)), rng.randint(0, 12)))
    return Raw([body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)])


async def summed(chunks):
    first, *rest = [chunk async for chunk in chunks]
    return message_chunk_to_message(first + rest)


def without_id(message):
    return message.model_dump(exclude={"id"})


@pytest.mark.parametrize("vendor", VENDORS)
async def test_streams_give_the_stock_wrappers_request_and_message(model_server, vendor):
    stock = stock_model(model_server, vendor)
    async with chat_model(model_server, vendor, model="gpt-4o", max_tokens=99) as ours:
        for seed in range(40):
            rng = random.Random(seed)
            with_tools = rng.random() < 0.6
            theirs, mine = (model.bind_tools([refund]) if with_tools else model for model in (stock, ours))
            history, raw = random_history(rng), split_anywhere(rng, vendor, random_reply(rng, with_tools))
            model_server.script(raw, raw, raw)
            expected = await summed(theirs.astream(history))
            with in_run(streaming=True) as run:
                assert without_id(await mine.ainvoke(history)) == without_id(expected), seed
            assert streamed_text(run) == expected.text, seed
            assert without_id(await summed(mine.astream(history))) == without_id(expected), seed
            assert model_server.requests[-2].body == model_server.requests[-3].body, seed


@pytest.mark.parametrize("vendor", VENDORS)
async def test_whole_replies_give_the_stock_wrappers_request_and_message(model_server, vendor):
    stock = stock_model(model_server, vendor).bind_tools([refund], tool_choice="refund")
    async with chat_model(model_server, vendor, model="gpt-4o", max_tokens=99) as ours:
        for seed in range(10):
            rng = random.Random(seed)
            history, reply = random_history(rng), random_reply(rng, True)
            model_server.script(reply, reply)
            expected = await stock.ainvoke(history)
            got = await ours.bind_tools([refund], tool_choice="refund").ainvoke(history)
            for field in ("content", "tool_calls", "usage_metadata"):
                assert getattr(got, field) == getattr(expected, field), seed
            assert got.additional_kwargs.get("refusal") == expected.additional_kwargs.get("refusal")
            assert got.response_metadata.keys() == expected.response_metadata.keys() - {"logprobs"}
            assert model_server.requests[-1].body == model_server.requests[-2].body, seed


@pytest.mark.parametrize("vendor", VENDORS)
async def test_an_observer_changes_neither_the_request_nor_the_message(model_server, vendor):
    async with chat_model(model_server, vendor) as model:
        for seed in range(10):
            rng = random.Random(seed)
            history, reply = random_history(rng), random_reply(rng, True)
            model_server.script(reply, reply)
            unobserved = await model.bind_tools([refund]).ainvoke(history, stop=["END"])
            with get_usage_metadata_callback() as observer:
                observed = await model.bind_tools([refund]).ainvoke(history, stop=["END"])
            assert [usage["input_tokens"] for usage in observer.usage_metadata.values()] == [reply.usage[0]], seed
            for message in (unobserved, observed):
                del message.response_metadata["id"]
            assert without_id(unobserved) == without_id(observed), seed
            assert model_server.requests[-1].body == model_server.requests[-2].body, seed


async def test_each_request_has_the_headers_that_the_sdk_would_send(model_server):
    team = {"default_headers": {"X-Team": "blue"}}
    sdk = openai.AsyncOpenAI(
        api_key="no-key", base_url=model_server.url, http_client=openai.DefaultAioHttpClient(), timeout=600, **team
    )
    async with sdk, chat_model(model_server, options=team) as ours:
        for own in ({}, {"extra_headers": {"X-User": "ann"}, "timeout": 70}, {}):
            await sdk.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}], **own)
            await ours.ainvoke("Hi", **own)
            theirs, mine = ({**request.headers, "Content-Length": ""} for request in model_server.requests[-2:])
            assert mine == theirs
