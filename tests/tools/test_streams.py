"""Answers that arrive as event streams."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.shared.message import ServerMessageMetadata
from mcp_types import EmptyResult, PingRequest, ToolListChangedNotification

from graphnest.tools.servers.sse import EventReader
from tests.support.mcp_servers.hosted import Hosted
from tests.support.waiting import eventually
from tests.tools.harness import client_for, run_with, server


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sets(st.integers(1, 70)))
def test_events_are_the_same_however_the_bytes_are_split(newline, cuts):
    stream = b": ping\n\nid: 7\nretry: 250\ndata:\n\ndata: a\ndata:b\n\ndata: c\n\ndata: cut".replace(b"\n", newline)
    edges, reader = [0, *sorted(cuts), len(stream)], EventReader()
    chunks = filter(None, (stream[start:end] for start, end in pairwise(edges)))
    assert [data for chunk in chunks for data in reader.feed(chunk)] == [b"a\nb", b"c"]
    assert (reader.last_id, reader.retry_seconds) == ("7", 0.25)


class Events(EventStore):
    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events))

    async def replay_events_after(self, last_event_id, send_callback):
        stream = self.events[int(last_event_id) - 1][0]
        for number, (stream_id, message) in enumerate(self.events, 1):
            if number > int(last_event_id) and stream_id == stream and message:
                await send_callback(EventMessage(message, str(number)))
        return stream


@pytest.fixture
async def talker():
    mcp, calls = MCPServer("talker", log_level="CRITICAL"), []

    @mcp.tool()
    async def hang_up(ctx: Context) -> str:
        calls.append("hang_up")
        await ctx.close_sse_stream()
        return "still here"

    @mcp.tool()
    async def chatter(ctx: Context) -> str:
        mcp.add_tool(hang_up, name="added")
        await ctx.session.send_notification(ToolListChangedNotification(), related_request_id=ctx.request_id)
        metadata = ServerMessageMetadata(related_request_id=ctx.request_id)
        await ctx.session.send_request(PingRequest(), EmptyResult, metadata=metadata)
        return "pong heard"

    @mcp.tool(structured_output=False)
    async def flood() -> str:
        return "x" * (33 << 20)

    with Hosted(mcp, legacy=True, event_store=Events(), retry_interval=10) as hosted:
        async with client_for(servers={"talker": server(hosted)}) as client:
            yield client, calls, hosted


async def test_a_stream_that_the_server_closes_is_resumed_and_the_call_not_repeated(talker):
    client, calls, hosted = talker
    with run_with("*"):
        assert (await client.execute_tool("hang_up")).content == "still here"
    assert calls == ["hang_up"]
    assert "last-event-id" in hosted.requests[-1][1]


async def test_a_ping_is_answered_and_a_changed_list_is_heard(talker):
    client, *_ = talker
    with run_with("*"):
        assert (await client.execute_tool("chatter")).content == "pong heard"
        assert await eventually(lambda: client.get_tools(["added"]))


async def test_an_answer_past_the_limit_is_refused(talker):
    client, *_ = talker
    with run_with("*"):
        assert "larger than 32 MiB" in (await client.execute_tool("flood")).error
