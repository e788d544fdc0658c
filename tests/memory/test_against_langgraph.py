"""LangGraph's `InMemoryStore` is the oracle."""

import random

import pytest
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from graphnest.context import OPERATOR
from graphnest.memory import Memory
from tests.support.memory import embedding_app
from tests.support.model_server.retrieval import DIMENSIONS, vector

WORDS = ["tea", "coffee", "milk", "rain", "sun", "train", "bike", "cat", "dog", "book"]
NAMESPACES = [("a",), ("a", "b"), ("a", "b", "c"), ("a b",), ("ab",), ("b", "c"), ("\x01", "é"), ("a", "\x01")]
PREFIXES = [(), ("a",), ("a", "b"), ("b",), ("none",)]
LONG = "long " * 40
FILTERS = [
    None,
    {"n": 2},
    {"n": {"$gt": 1, "$lte": 3}},
    {"n": {"$ne": 0}, "meta": {"flag": True}},
    {"meta": {"$eq": {"flag": False, "note": LONG}}},
    {"meta": {"note": {"$ne": LONG}}},
    {"pair": [1, {"$lt": 2}]},
    {"absent": None},
]


def random_put(dice, step):
    namespace, number = dice.choice(NAMESPACES), dice.randrange(5)
    if dice.random() < 0.2:
        return PutOp(namespace, f"$k.{number}", None)
    value = {
        "text": f"{' '.join(dice.sample(WORDS, 3))} text{step}",
        "parts": [f"{word} part{step}" for word in dice.sample(WORDS, 2)],
        "n": dice.randrange(5),
        "pair": [1, dice.randrange(3)],
        "meta": {"flag": dice.random() < 0.5, "note": dice.choice([LONG, LONG + "er", "short"])},
    }
    # The oracle keeps the old vectors of a key that is put with another `index`, so each key has its own.
    return PutOp(namespace, f"$k.{number}", value, [None, None, ["text"], ["text", "parts[*]"], False][number])


def by_namespace(items):
    """The oracle lists namespaces as it first met them, and graphnest in order."""
    return [(item.namespace, item.key, item.value) for item in sorted(items, key=lambda item: item.namespace)]


async def compare_searches(ours, oracle, dice):
    prefix, filter, query = dice.choice(PREFIXES), dice.choice(FILTERS), " ".join(dice.sample(WORDS, 2))
    listed = by_namespace(await oracle.asearch(prefix, filter=filter, limit=100))
    offset, limit = dice.randrange(4), dice.randrange(1, 30)
    page = await ours.asearch(prefix, filter=filter, offset=offset, limit=limit)
    assert [(item.namespace, item.key, item.value) for item in page] == listed[offset : offset + limit]

    ranked = await oracle.asearch(prefix, filter=filter, query=query, limit=100)
    scores = {(item.namespace, item.key): item.score for item in ranked}
    page = await ours.asearch(prefix, filter=filter, query=query, offset=offset, limit=limit)
    expected = pytest.approx([item.score for item in ranked[offset : offset + limit]], abs=1e-5)
    assert [item.score for item in page] == expected
    assert [scores[item.namespace, item.key] for item in page] == expected


async def compare_namespaces(ours, oracle, dice):
    # The oracle also lists namespaces that were only read or are empty again.
    tidy = InMemoryStore()
    await tidy.abatch([PutOp(item.namespace, item.key, {}) for item in await oracle.asearch((), limit=100)])
    options = {
        "prefix": dice.choice([None, ("a",), ("*", "b"), ("a", "*")]),
        "suffix": dice.choice([None, None, ("c",), ("b", "*")]),
        "max_depth": dice.choice([None, 1, 2]),
        "offset": dice.randrange(2),
        "limit": dice.randrange(1, 9),
    }
    assert await ours.alist_namespaces(**options) == await tidy.alist_namespaces(**options)


async def play(stores, seed, steps):
    dice = random.Random(seed)
    oracle = InMemoryStore(index={"dims": DIMENSIONS, "embed": lambda texts: [vector(text) for text in texts]})
    for step in range(steps):
        puts = [random_put(dice, f"{step}x{n}") for n in range(dice.randrange(1, 5))]
        ops = [*puts, GetOp(puts[0].namespace, puts[0].key)]
        got, expected = await dice.choice(stores).abatch(ops), await oracle.abatch(ops)
        assert [item and item.value for item in got] == [item and item.value for item in expected]
        await compare_searches(dice.choice(stores), oracle, dice)
        await compare_namespaces(dice.choice(stores), oracle, dice)


async def test_two_replicas_answer_as_one_in_memory_store_does(database_url, model_server):
    async with (
        embedding_app(model_server, database_url=database_url) as one,
        embedding_app(model_server, database_url=database_url) as two,
    ):
        await play([app.get(Memory).of(OPERATOR).store() for app in (one, two)], seed=1, steps=60)


async def test_a_scope_larger_than_the_cache_gives_the_same_answers(model_server, caplog):
    async with embedding_app(model_server, env={"GRAPHNEST_MEMORY_CACHE_MB": 0.03}) as app:
        await play([app.get(Memory).of(OPERATOR).store()], seed=2, steps=30)
    assert "larger than GRAPHNEST_MEMORY_CACHE_MB" in caplog.text
