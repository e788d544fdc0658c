"""An answer while it streams in."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, cast

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.tool import invalid_tool_call

Options = Mapping[str, Any]


class Listener(Protocol):
    def text(self, text: str, block: int | None, /) -> None:
        """Plain text. `block` is its index, if the message's content is a list."""

    def chunk(self, chunk: AIMessageChunk, /) -> None: ...


class Backend(Protocol):
    """One attempt at one provider. `options` are the call's keyword arguments, with tools in OpenAI's form."""

    @property
    def profile(self) -> Mapping[str, Any]:
        """What LangChain knows about the model's abilities."""

    async def complete(self, messages: Sequence[BaseMessage], options: Options) -> AIMessage: ...

    async def stream(self, messages: Sequence[BaseMessage], options: Options, answer: "Answer") -> None: ...


class Answer:
    """Passes output on as it comes, and builds the message.

    Chunks with no output (roles, finish reasons, usage) wait to go out as the last one. So until `started`, the
    listener has heard nothing, and the call can be made again.
    """

    def __init__(self, message_id: str, listener: Listener) -> None:
        self.started = False
        self._id, self._listener = message_id, listener
        self._chunks: list[AIMessageChunk] = []
        self._facts: list[AIMessageChunk] = []
        self._text: list[str] = []
        self._block: int | None = None
        self._sent = 0

    def text(self, text: str, block: int | None = None) -> None:
        """Add plain text. It goes out at the next `flush`."""
        if block != self._block:
            self._seal_text()
            self._block = block
        self._text.append(text)

    def flush(self) -> None:
        """Send the text that was added since the last time, as one piece."""
        if self._sent < len(self._text):
            text = "".join(self._text[self._sent :])
            self._sent, self.started = len(self._text), True
            self._listener.text(text, self._block)

    def chunk(self, chunk: AIMessageChunk) -> None:
        chunk.id, chunk.chunk_position = self._id, None
        if not (chunk.content or chunk.tool_call_chunks or chunk.additional_kwargs):
            self._facts.append(chunk)
            return
        self._seal_text()
        self._chunks.append(chunk)
        self.started = True
        self._listener.chunk(chunk)

    def finish(self) -> AIMessage:
        self._seal_text()
        facts = self._facts or [AIMessageChunk(content="", id=self._id)]
        facts[-1].chunk_position = "last"
        last = add_ai_message_chunks(*facts)
        self._listener.chunk(last)
        whole = add_ai_message_chunks(*self._chunks, last)
        _refuse_broken_calls(whole)
        return cast(AIMessage, message_chunk_to_message(whole))

    def _seal_text(self) -> None:
        if self._text:
            self.flush()
            self._chunks.append(text_chunk("".join(self._text), self._block, self._id))
            self._text, self._sent = [], 0


def text_chunk(text: str, block: int | None, message_id: str) -> AIMessageChunk:
    if block is None:
        return AIMessageChunk(content=text, id=message_id)
    return AIMessageChunk(content=[{"type": "text", "text": text, "index": block}], id=message_id)


def _refuse_broken_calls(whole: AIMessageChunk) -> None:
    """LangChain completes cut-off JSON, which would turn half of `{"amount": 5000}` into a call for 5."""
    for raw in whole.tool_call_chunks:
        try:
            json.loads(raw["args"] or "{}", strict=False)
        except ValueError as error:
            if repaired := next((call for call in whole.tool_calls if call["id"] == raw["id"]), None):
                whole.tool_calls.remove(repaired)
                broken = invalid_tool_call(name=raw["name"], args=raw["args"], id=raw["id"], error=str(error))
                whole.invalid_tool_calls.append(broken)
