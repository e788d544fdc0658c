"""The scripted model, in Anthropic's API."""

from typing import Any

import orjson

from benchmarks.upstream import script
from benchmarks.upstream.connection import Connection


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
