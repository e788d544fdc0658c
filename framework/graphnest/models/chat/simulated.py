"""Backends that call no provider."""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk

from graphnest.models.chat.answer import Answer, Options
from graphnest.models.endpoint import Endpoint
from graphnest.models.failures import ModelNotConfigured


class SimulatedBackend(ABC):
    """It makes a whole message, and streams that word by word."""

    @property
    def profile(self) -> Mapping[str, Any]:
        return {}

    @abstractmethod
    async def complete(self, messages: Sequence[BaseMessage], options: Options) -> AIMessage: ...

    async def stream(self, messages: Sequence[BaseMessage], options: Options, answer: Answer) -> None:
        message = await self.complete(messages, options)
        if isinstance(message.content, str):
            for word in re.findall(r"\s*\S+|\s+", message.content):
                answer.text(word)
                answer.flush()
                await asyncio.sleep(0)
            message = message.model_copy(update={"content": ""})
        answer.chunk(as_chunk(message))


class KeylessBackend(SimulatedBackend):
    """In place of a model whose key is missing, so that the service starts and only a call fails."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    async def complete(self, messages: Sequence[BaseMessage], options: Options) -> AIMessage:
        raise self._endpoint.missing_key()


class OfflineBackend(SimulatedBackend):
    """The stand-in for development. It says what it is, and `advice` says how to get a real model."""

    def __init__(self, advice: str) -> None:
        self._advice = advice

    async def complete(self, messages: Sequence[BaseMessage], options: Options) -> AIMessage:
        if "response_format" in options or options.get("tool_choice") not in (None, "auto", "none"):
            raise ModelNotConfigured(f"The offline model cannot give structured output. {self._advice}")
        said = next((message.text for message in reversed(messages) if message.type == "human"), "")
        return AIMessage(f'[offline model] You said: "{said[:200]}". I am a stand-in, not an AI. {self._advice}')


def as_chunk(message: AIMessage) -> AIMessageChunk:
    calls: list[tuple[str | None, str | None, str | None]]
    calls = [(call["name"], json.dumps(call["args"]), call["id"]) for call in message.tool_calls]
    calls += [(call["name"], call["args"], call["id"]) for call in message.invalid_tool_calls]
    return AIMessageChunk(
        id=message.id,
        content=message.content,
        additional_kwargs=message.additional_kwargs,
        response_metadata=message.response_metadata,
        usage_metadata=message.usage_metadata,
        tool_call_chunks=[tool_call_chunk(name=n, args=a, id=i, index=at) for at, (n, a, i) in enumerate(calls)],
    )
