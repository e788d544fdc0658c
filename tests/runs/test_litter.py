import gc
import weakref
from dataclasses import dataclass
from typing import TypedDict

from graphnest.testing import TestApp
from tests.support.graphs import builder_of, chain, service


@dataclass(eq=False)
class Document:
    text: str


class State(TypedDict):
    name: str
    document: Document


async def test_large_states_of_ended_runs_do_not_wait_for_the_collector():
    alive = weakref.WeakSet()

    async def load(state):
        alive.add(document := Document(state["name"] * 8_000_000))
        return {"document": document}

    async def prepare_output(self, state):
        return None

    gc.disable()
    try:
        async with TestApp(service(builder_of(chain(load, state=State), prepare_output=prepare_output))) as app:
            for number in range(24):
                await app.generate(input={"name": chr(97 + number)})
            assert len(alive) <= 16
    finally:
        gc.enable()
