"""Real graphs on the checkpointer: sizes, pauses, pruning and failures."""

import operator
import random
import string
import sys
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, SecretStr

from graphnest.checkpoints import Serializer, Unloadable, Unstorable, open_stock_saver
from graphnest.errors import GraphnestError, StartupError

THREAD = {"configurable": {"thread_id": "t"}}
on_sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Holder(TypedDict):
    value: Any


@dataclass
class Cart:
    items: list[str]


class Answer(BaseModel):
    yes: bool


def chain(state, *nodes, saver=None):
    steps = [(f"n{index}", node) for index, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(steps).add_edge(START, "n0").compile(saver)


def text(rng, size):
    return "".join(rng.choices(string.ascii_lowercase + "    ", k=size))


async def turn(source, graph, given, run_id=None):
    async with source.run("t", run_id):
        return await graph.ainvoke(given, THREAD, durability="sync")


async def nothing(state):
    return {}


@on_sqlite_only
@pytest.mark.parametrize("shape", ["plain", "subgraph returning the whole list"])
async def test_a_long_chat_is_stored_in_about_the_size_of_its_text(source, saver, shape):
    rng = random.Random(1)

    async def answer(state):
        return {"messages": [*(state["messages"] if shape != "plain" else []), AIMessage(text(rng, 1500))]}

    graph = chain(MessagesState, answer if shape == "plain" else chain(MessagesState, answer), saver=saver)
    turns, sizes = 200 if shape == "plain" else 100, []
    for count in range(turns):
        if count % 25 == 0:
            source.cool("t")
        await turn(source, graph, {"messages": [HumanMessage(text(rng, 300))]})
        if count + 1 in (turns // 2, turns):
            sizes.append(await source.stored_bytes("t"))

    assert sizes[1] < (1.0 if shape == "plain" else 1.3) * turns * 1800
    assert sizes[1] < 2.2 * sizes[0]
    source.cool("t")
    assert len((await graph.aget_state(THREAD)).values["messages"]) == 2 * turns


@on_sqlite_only
@pytest.mark.parametrize(
    "grow",
    [
        lambda old, new: (old or "") + new,
        lambda old, new: [*(old or []), *({"note": new[at : at + 100]} for at in range(0, 2000, 100))],
        lambda old, new: {
            "inner": (old or {"inner": {}})["inner"]
            | {new[at : at + 9]: new[at + 9 : at + 100] for at in range(0, 2000, 100)}
        },
    ],
    ids=["text", "list", "dict"],
)
async def test_a_growing_value_is_stored_as_edits(source, saver, grow):
    rng, expected = random.Random(2), None
    graph = chain(Holder, lambda state: {"value": grow(state.get("value"), added)}, saver=saver)
    for _ in range(40):
        added = text(rng, 2000)
        expected = grow(expected, added)
        source.cool("t")
        result = await turn(source, graph, {})

    assert result["value"] == expected
    assert await source.stored_bytes("t") < 1.2 * 40 * 2000


async def test_megabyte_tool_results_for_twenty_turns_then_a_pause(source, saver):
    rng = random.Random(3)
    results = [rng.randbytes(2**19).hex() for _ in range(20)]

    async def tool(state):
        done = len(state["messages"]) // 2
        return {"messages": [ToolMessage(results[done] if done < 20 else interrupt("more?"), tool_call_id="1")]}

    graph = chain(MessagesState, tool, saver=saver)
    for _ in range(21):
        paused = await turn(source, graph, {"messages": ["go"]})
    source.cool("t")
    resumed = await turn(source, graph, Command(resume="no"))

    assert paused["__interrupt__"][0].value == "more?"
    assert [message.content for message in resumed["messages"][1::2]] == [*results, "no"]
    assert await source.stored_bytes("t") < 12 * 2**20


async def test_one_value_above_mongodbs_document_limit(source, saver):
    big = random.Random(4).randbytes(17 * 2**20)
    graph = chain(Holder, nothing, lambda state: {"value": [state["value"], interrupt("?")]}, saver=saver)
    await turn(source, graph, {"value": big})
    source.cool("t")

    assert await turn(source, graph, Command(resume="yes")) == {"value": [big, "yes"]}
    assert await source.stored_bytes("t") < 18 * 2**20


@on_sqlite_only
async def test_a_cold_turn_reads_no_page_older_than_its_generation(source, saver):
    source.shrink()
    rng = random.Random(5)
    graph = chain(Holder, chain(Holder, nothing), saver=saver)
    for _ in range(12):
        await turn(source, graph, {"value": text(rng, 1000)})
    head = await source.head("t")
    assert head.generation_page > 5
    await source.pages.delete_range("t", None, f"{head.generation_page:010}")
    source.cool("t")

    assert await turn(source, graph, {"value": "still here"}) == {"value": "still here"}


def extend(items, writes):
    return [*items, *(item for write in writes for item in write)]


@pytest.mark.parametrize("channel", [operator.add, DeltaChannel(extend, snapshot_frequency=5)], ids=["plain", "delta"])
async def test_pruning_around_a_paused_subgraph_keeps_its_state_and_resumes(source, saver, channel):
    source.shrink()
    ran = []

    class State(Holder):
        events: Annotated[list, channel]

    async def ask(state):
        return {"value": interrupt("?") if state["value"] == "pause" else None}

    inner = chain(Holder, lambda state: ran.append(state["value"]), ask)
    graph = chain(State, lambda state: {"events": [state["value"]]}, inner, saver=saver)
    for value in [*"abcdefg", "pause"]:
        await turn(source, graph, {"value": value})
    before, stored = await graph.aget_state(THREAD, subgraphs=True), await source.stored_bytes("t")

    await saver.aprune(["t"])
    source.cool("t")

    assert await graph.aget_state(THREAD, subgraphs=True) == before
    assert await source.stored_bytes("t") < stored / 2
    assert await turn(source, graph, Command(resume="yes")) == {"value": "yes", "events": [*"abcdefg", "pause"]}
    assert ran == [*"abcdefg", "pause"]


@on_sqlite_only
async def test_a_dropped_resume_leaves_the_thread_paused_as_it_was(source, saver):
    source.shrink()
    graph = chain(Holder, lambda state: {"value": interrupt("?")}, nothing, nothing, nothing, nothing, saver=saver)
    await turn(source, graph, {"value": 0})
    before = await graph.aget_state(THREAD)
    await turn(source, graph, Command(resume="wrong" * 500), "regretted")
    source.cool("t")
    async with source.writing("t") as log:
        log.drop_run("regretted")
    source.cool("t")

    assert await graph.aget_state(THREAD) == before
    assert await turn(source, graph, Command(resume="right")) == {"value": "right"}


@on_sqlite_only
async def test_errors_name_the_type_and_the_channel_and_nothing_is_saved_back(source, saver, monkeypatch):
    graph = chain(Holder, nothing, saver=saver)
    await turn(source, graph, {"value": Cart(["tea"])})
    head = await source.head("t")

    with pytest.raises(Unstorable, match=r"`value`.*SecretStr"):
        await turn(source, chain(Holder, lambda state: {"value": SecretStr("x")}, saver=saver), {})
    with monkeypatch.context() as patch:
        patch.delattr(sys.modules[__name__], "Cart")
        with pytest.raises(Unloadable, match=r"`value`.*Cart"):
            await turn(source, graph, {})

    assert await source.head("t") == head
    assert (await graph.aget_state(THREAD)).values == {"value": Cart(["tea"])}


@on_sqlite_only
async def test_cached_messages_are_reused_only_while_unchanged_and_never_twice(source, saver):
    graph = chain(Holder, nothing, saver=saver)
    kept, edited = HumanMessage("kept"), HumanMessage([{"type": "text", "text": "as sent"}])
    await turn(source, graph, {"value": [kept, kept, edited]})
    edited.content[0]["text"] = "changed after the turn"

    first, second, third = (await graph.aget_state(THREAD)).values["value"]

    assert first is kept
    assert second == kept and second is not kept
    assert third.text == "as sent"


@on_sqlite_only
@pytest.mark.parametrize("channel", [operator.add, DeltaChannel(extend)], ids=["plain", "delta"])
async def test_the_source_is_told_once_when_a_step_ends_in_tool_calls(source, saver, channel):
    class State(TypedDict):
        chat: Annotated[list, channel]

    call = AIMessage("", id="1", tool_calls=[{"name": "look", "args": {}, "id": "call"}])
    result = ToolMessage("found", tool_call_id="call")
    graph = chain(State, lambda _: {"chat": [call]}, nothing, lambda _: {"chat": [result]}, saver=saver)
    async with source.run("t") as run:
        await graph.ainvoke({"chat": [HumanMessage("hi")]}, THREAD, durability="sync")

    assert run.tool_calls == [False, False, True, False, False]


@on_sqlite_only
async def test_a_sync_node_can_invoke_a_subgraph_that_pauses(source, saver):
    inner = chain(Holder, lambda state: {"value": interrupt("?", response_schema=Answer)})
    graph = chain(Holder, lambda state: inner.invoke(state), saver=saver)
    await turn(source, graph, {"value": 0})
    source.cool("t")

    assert await turn(source, graph, Command(resume={"yes": True})) == {"value": Answer(yes=True)}
    with pytest.raises(GraphnestError, match="ainvoke"):
        graph.invoke({"value": 0}, THREAD)


@on_sqlite_only
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_the_functional_api_replays_finished_tasks(source, saver, durability):
    source.shrink()
    ran = []

    @task
    async def fetch(item):
        ran.append(item)
        return Cart([item * 3000])

    @entrypoint(checkpointer=saver)
    async def order(item, *, previous=None):
        return [*(previous or []), (await fetch(item)).items[0][0], interrupt("?")]

    for given in ["a", Command(resume=1), "b", Command(resume=2)]:
        source.cool("t")
        async with source.run("t"):
            result = await order.ainvoke(given, THREAD, durability=durability)

    assert (result, ran) == (["a", 1, "b", 2], ["a", "b"])


async def test_the_stock_saver_runs_with_our_serializer(mongo_url):
    async with open_stock_saver(mongo_url, Serializer()) as stock:
        graph = chain(Holder, lambda state: {"value": [state["value"], interrupt("?")]}, saver=stock)
        await graph.ainvoke({"value": Cart(["tea"])}, THREAD, durability="sync")
        assert await graph.ainvoke(Command(resume=1), THREAD, durability="sync") == {"value": [Cart(["tea"]), 1]}
        assert len([each async for each in stock.alist(THREAD, filter={"source": "input"})]) == 1
        with pytest.raises(Unstorable, match="SecretStr"):
            await graph.ainvoke({"value": SecretStr("x")}, THREAD, durability="sync")


async def test_the_stock_saver_on_sqlite_stops_the_start():
    with pytest.raises(StartupError, match="needs MongoDB"):
        async with open_stock_saver("sqlite:///graphnest.db", Serializer()):
            pass
