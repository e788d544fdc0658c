"""Random graphs and random use give the same state and history here as under the stock MongoDBSaver."""

import operator
import os
import random
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command, Interrupt, Overwrite, Send, interrupt
from pymongo import MongoClient

GRAPHS = int(os.environ.get("GRAPHNEST_TEST_GRAPHS", "4"))


def extend(items, writes):
    return [*items, *(item for write in writes for item in write)]


class Shared(TypedDict):
    messages: Annotated[list, add_messages]
    document: dict[str, Any]
    text: str
    window: list[str]


class State(Shared):
    results: Annotated[list, operator.add]
    events: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]


def words(rng, count):
    return " ".join(f"{rng.getrandbits(24):x}" for _ in range(count))


def say(rng, state):
    calls = [{"name": "look", "args": {"for": [words(rng, 2)]}, "id": words(rng, 1)}] * rng.randrange(2)
    return {"messages": [AIMessage(words(rng, rng.choice([2, 60])), id=words(rng, 2), tool_calls=calls)]}


def return_everything(rng, state):
    return {"messages": [*state["messages"], *say(rng, state)["messages"]]}


def replace(rng, state):
    return {"messages": [AIMessage(words(rng, 50), id=rng.choice(state["messages"]).id)]}


def remove(rng, state):
    return {"messages": [RemoveMessage(id=rng.choice(state["messages"]).id), *say(rng, state)["messages"]]}


def shuffle(rng, state):
    return {"messages": Overwrite(rng.sample(state["messages"], len(state["messages"])))}


def edit_in_place(rng, state):
    rng.choice(state["messages"]).content += " edited"
    rng.choice(state["messages"]).additional_kwargs.setdefault("marks", []).append(words(rng, 1))
    state["document"][f"key {rng.randrange(30)}"] = {"edited": words(rng, 3)}
    return {}


def edit_document(rng, state):
    kept = {key: value for key, value in state["document"].items() if rng.random() > 0.05}
    return {"document": kept | {f"key {rng.randrange(30)}": words(rng, rng.choice([1, 50])) for _ in range(4)}}


def edit_text(rng, state):
    at = rng.randrange(len(state["text"]))
    text = state["text"][:at] + "é" + words(rng, 8) + state["text"][at + rng.randrange(9) :]
    return {"text": text, "window": [*state["window"][-25:], words(rng, 2), words(rng, 1)]}


def ask(rng, state):
    answers = [interrupt({"question": words(rng, 3)}) for _ in range(rng.randint(1, 2))]
    return {"messages": [HumanMessage(" ".join(answers), id=words(rng, 2))]}


ACTIONS = [say, say, return_everything, replace, remove, shuffle, edit_in_place, edit_in_place]
ACTIONS += [edit_document, edit_text, edit_text, ask]


def node(action, salt, *, root):
    def act(state):
        rng = random.Random(f"{salt} {len(state['messages'])} {state['messages'][-1].id}")
        return action(rng, state) | ({"events": [words(rng, 2)]} if root else {})

    async def act_on_the_loop(state):
        return act(state)

    return act if salt % 4 == 0 else act_on_the_loop


async def work(task):
    return {"results": [f"{task['part']} {task['messages'][-1].content[:9]}"]}


def fan_out(state):
    return [Send("work", {"part": part, "messages": state["messages"]}) for part in range(2)]


def random_graph(rng, depth=0):
    graph = StateGraph(Shared if depth else State)
    previous = START
    for index in range(rng.randint(2, 3 if depth else 5)):
        if depth < 2 and rng.random() < 0.25:
            graph.add_node(f"n{index}", random_graph(rng, depth + 1).compile(rng.choice([None, None, True])))
        else:
            graph.add_node(f"n{index}", node(rng.choice(ACTIONS), rng.getrandbits(20), root=not depth))
        graph.add_edge(previous, previous := f"n{index}")
    if not depth and rng.random() < 0.4:
        return graph.add_node(work).add_conditional_edges(previous, fan_out, ["work"])
    return graph.add_edge(previous, END)


def plain(value):
    """Without the ids that differ between two runs, and with lists for tuples, as the stock serializer has them."""
    if isinstance(value, Interrupt):
        return ["interrupt", value.value]
    if isinstance(value, Send):
        return ["send", value.node, plain(value.arg)]
    if isinstance(value, Overwrite):
        return ["overwrite", plain(value.value)]
    if isinstance(value, dict):
        return [[key, plain(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return (
        [type(value).__name__, plain(dict(sorted(value.model_dump().items())))]
        if hasattr(value, "model_dump")
        else value
    )


async def everything_stored(saver, thread):
    found = [each async for each in saver.alist(thread)]
    places = {each.checkpoint["id"]: place for place, each in enumerate(found)}
    return [
        {
            "ns": [part.partition(":")[0] for part in each.config["configurable"]["checkpoint_ns"].split("|")],
            "parent": each.parent_config and places[each.parent_config["configurable"]["checkpoint_id"]],
            "values": plain(dict(sorted(each.checkpoint["channel_values"].items()))),
            "versions": [each.checkpoint["channel_versions"], each.checkpoint["versions_seen"]],
            "metadata": {key: each.metadata.get(key) for key in ("source", "step", "turn")},
            "writes": sorted(repr([channel, plain(value)]) for _, channel, value in each.pending_writes),
        }
        for each in found
    ]


async def take_a_turn(graph, thread, rng, turn):
    config = thread | {"metadata": {"turn": turn}}
    state, choice = await graph.aget_state(thread), rng.random()
    given = {"messages": [HumanMessage(words(rng, 40), id=f"turn {turn}")]}
    if turn == 0:
        given |= {"document": {}, "text": words(rng, 60), "window": words(rng, 30).split()}
    elif state.interrupts and choice < 0.8:
        given = Command(resume=f"answer {turn}")
    elif choice > 0.8:
        past = [each async for each in graph.aget_state_history(thread) if each.values.get("text")]
        config["configurable"], given = rng.choice(past).config["configurable"], rng.choice([None, given])
    elif choice > 0.65:
        await graph.aupdate_state(thread, given | {"events": ["by hand"]}, as_node="n0")
        given = None
    return plain(await graph.ainvoke(given, config, durability="sync"))


class Stock(MongoDBSaver):
    """Encodes at the call, as its executor threads would otherwise race with the next node's in-place edits."""

    async def aput(self, config, checkpoint, metadata, new_versions):
        return self.put(config, checkpoint, metadata, new_versions)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        self.put_writes(config, writes, task_id, task_path)


@pytest.fixture
def stock(mongo_url):
    with MongoClient(mongo_url, w=1) as client:
        yield Stock(client, client.get_default_database().name)


@pytest.mark.parametrize(
    ("database_url", "small_thresholds"),
    [("sqlite", False), ("sqlite", True), ("mongodb", True)],
    indirect=["database_url"],
)
async def test_state_and_history_equal_the_stock_savers(source, stock, database_url, small_thresholds):
    if small_thresholds:
        source.shrink()
    for number in range(GRAPHS):
        seed = f"{database_url[0]}{small_thresholds:d}{number}"
        thread = {"configurable": {"thread_id": seed}}
        builder = random_graph(random.Random(seed))
        theirs, ours = builder.compile(stock), builder.compile(source.saver)
        for turn in range(7):
            expected = await take_a_turn(theirs, thread, random.Random(f"{seed} {turn}"), turn)
            if random.Random(f"cool {seed} {turn}").random() < number % 4 / 3:
                source.cool(seed)
            async with source.run(seed):
                assert await take_a_turn(ours, thread, random.Random(f"{seed} {turn}"), turn) == expected, (seed, turn)
        expected = await everything_stored(stock, thread)
        assert await everything_stored(source.saver, thread) == expected, seed
        source.cool(seed)
        assert await everything_stored(source.saver, thread) == expected, seed

        state = plain((await theirs.aget_state(thread)).values)
        await source.saver.acopy_thread(seed, "copy")
        await source.saver.aprune([seed])
        source.cool(seed)
        assert plain((await ours.aget_state(thread)).values) == state, seed
        assert await everything_stored(source.saver, {"configurable": {"thread_id": "copy"}}) == expected, seed
