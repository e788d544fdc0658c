"""Requests through a vendor's SDK without its per-item transforms, and its replies as plain JSON."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import httpx2
import orjson
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatResult

from graphnest.context import to_json
from graphnest.models.chat.answer import Answer

MAX_STREAM_BYTES = 256 << 20
_REQUEST_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


async def post(client: Any, path: str, payload: dict[str, Any], cast_to: type[Any] = httpx2.Response) -> Any:
    """Send what a wrapper would have passed to the SDK's `create`."""
    body, options = split(payload)
    return await client.post(path, cast_to=cast_to, content=body, options=options, stream=bool(payload.get("stream")))


def split(payload: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """The request's body, and the SDK's options, which are taken out of `payload`."""
    options = {ours: payload.pop(theirs) for theirs, ours in _REQUEST_OPTIONS.items() if theirs in payload}
    payload.update(payload.pop("extra_body", None) or {})
    return to_json(payload), options


async def read_events(response: httpx2.Response, handle: Callable[[dict[str, Any]], None], answer: Answer) -> None:
    """Give `handle` each server-sent event, and flush the answer after each read from the network."""
    events = EventDecoder(handle)
    try:
        # Decoding and its layers of generators cost as much as the rest of a read, so skip them if we can.
        source: Any = response.aiter_bytes() if "content-encoding" in response.headers else response.stream
        async for data in source:
            events.feed(data)
            answer.flush()
        with suppress(ValueError):  # An event that was cut in two is no event; the caller misses the finish reason.
            events.feed(b"\n\n")
    finally:
        answer.flush()  # Text that came before an error is output, however the network split the two.
        await response.aclose()


def loads(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return json.loads(data)  # It also takes lone surrogates, and -Infinity as a log probability.


class EventDecoder:
    """Server-sent events whose data is JSON, from bytes that are split anywhere."""

    def __init__(self, handle: Callable[[dict[str, Any]], None]) -> None:
        self._handle = handle
        self._partial = bytearray()
        self._data = b""
        self._size = 0

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > MAX_STREAM_BYTES:
            raise ValueError(f"The stream is longer than {MAX_STREAM_BYTES >> 20} MB.")
        *lines, rest = data.split(b"\n")
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        for line in lines:
            if line.startswith(b"data:"):
                self._data += line[5:]
            elif self._data and line in (b"", b"\r"):
                event, self._data = self._data.strip(), b""
                if event and event != b"[DONE]":
                    self._handle(loads(event))


def message_of(result: ChatResult) -> AIMessage:
    """The message of a wrapper's result, with the metadata that LangChain would have merged into it."""
    generation = result.generations[0]
    message = cast(AIMessage, generation.message)
    facts = {**(result.llm_output or {}), **(generation.generation_info or {})}
    message.response_metadata = facts | message.response_metadata
    return message
