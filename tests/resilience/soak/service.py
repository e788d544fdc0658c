"""The service under the soak."""

import asyncio
import os
import random
import secrets

from langchain_core.messages import AIMessage
from msgspec.structs import replace

from graphnest import current_run
from graphnest.runs.execution.attempt import Attempt
from graphnest.runs.execution.claim import Claim
from tests.resilience.cues import note
from tests.support.graphs import chain, service


async def think(state):
    """Half of the turns commit midway, as one that calls a tool does, and so are recovered from there."""
    note(f"began-{os.getpid()}")
    dice = random.Random(state["messages"][-1].content)
    await asyncio.sleep(dice.uniform(0, 0.2))
    if dice.random() < 0.5:
        await current_run().commit()
    await asyncio.sleep(dice.uniform(0.1, 0.2))


async def answer(state):
    """No two attempts give the same answer, and each is long enough for threads to outgrow their document."""
    messages = state["messages"]
    return {"messages": [AIMessage(f"{messages[-1].content} {len(messages)} {secrets.token_hex(1000)}")]}


Soak = service(chain(think, answer), name="soak")


class WithoutFencing:
    """A provider that breaks its process: an attempt never learns that it lost its thread, and its commits land."""

    def __init__(self) -> None:
        Attempt.notice = lambda self, thread: None
        Claim._write = _write_anyway


async def _write_anyway(claim, update, head):
    async def write(thread):
        return update(thread, head) if claim.holds(thread) else replace(thread, head=head)

    return await claim._threads.change(claim.key, write)


Unfenced = service(chain(think, answer), name="soak", providers=[WithoutFencing])
