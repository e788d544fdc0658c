"""`python -m benchmarks.wide.upstream PORT`: the scripted model in both vendors' APIs, and a fake embedder."""

import asyncio
import sys
from array import array
from hashlib import shake_128
from typing import Any

import orjson
import uvloop

from benchmarks.upstream import script
from benchmarks.upstream.connection import Connection, Route
from benchmarks.upstream.model import complete

DIMENSIONS = 128


def vector(text: str) -> list[int]:
    """Different texts point in unrelated directions, so each is nearest to itself."""
    return array("b", shake_128(text.encode()).digest(DIMENSIONS)).tolist()


def embed(request: dict[str, Any], connection: Connection) -> None:
    connection.send({"data": [{"embedding": vector(text)} for text in request["input"]]})


def stream_message(request: dict[str, Any], connection: Connection) -> None:
    """Anthropic's streamed answer to a thread's first message."""
    asked = request["messages"][0]["content"]
    first, *rest = script.answer(script.digest([asked]), [], script.Wish.read(asked))
    usage = {"input_tokens": 50, "output_tokens": 1 + len(rest)}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    deltas = [{"type": "text_delta", "text": token} for token in (first, *(f" {word}" for word in rest))]
    events = [
        _event("message_start", message={**head, "usage": usage}),
        _event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(_event("content_block_delta", index=0, delta=delta) for delta in deltas),
        _event("content_block_stop", index=0),
        _event("message_delta", delta={"stop_reason": "end_turn", "stop_sequence": None}, usage=usage),
        _event("message_stop"),
    ]
    connection.stream(events, 0)


def _event(kind: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), orjson.dumps({"type": kind, **fields}))


async def serve(port: int) -> None:
    routes: dict[bytes, Route] = {
        b"/v1/chat/completions": complete,
        b"/v1/messages": stream_message,
        b"/v1/embeddings": embed,
    }
    server = await asyncio.get_running_loop().create_server(lambda: Connection(routes), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
