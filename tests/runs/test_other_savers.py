"""Another LangGraph saver, bound in place of ours, is asked for all that it knows how to do."""

from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver

from graphnest import CHECKPOINTER, Provider
from graphnest.testing import TestApp
from tests.support.calls import say, state, texts
from tests.support.graphs import chain, echo, service


class State(TypedDict):
    messages: Annotated[list, TranscriptChannel]
    counts: Annotated[list, DeltaChannel(lambda held, writes: [*held, *(n for write in writes for n in write)])]


async def count(state):
    return {"counts": [len(state["messages"])]}


class Saver(InMemorySaver):
    histories_read = 0

    async def aget_delta_channel_history(self, **arguments):
        self.histories_read += 1
        return await super().aget_delta_channel_history(**arguments)


async def test_transcripts_and_deltas_are_read_from_it():
    saver = Saver()
    overrides = [Provider(CHECKPOINTER, use_value=saver)]
    async with TestApp(service(chain(echo, count, state=State)), overrides=overrides) as app:
        await say(app.client, "one")
        assert (await say(app.client, "two"))["text"] == "echo: two"
        assert await texts(app.client) == ["one", "echo: one", "two", "echo: two"]
        assert (await state(app.client))["values"]["counts"] == [2, 4]
    assert saver.histories_read
