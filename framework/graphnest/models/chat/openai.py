"""OpenAI, OpenRouter and every compatible server. `langchain-openai` converts; only plain text bypasses it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

import openai
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, ToolMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_openai.chat_models.base import BaseChatOpenAI, ChatOpenAI, _StreamFinishTracker

from graphnest.models.chat import wire
from graphnest.models.chat.answer import Answer, Options
from graphnest.models.chat.sender import Sender
from graphnest.models.chat.stock import StockBackend
from graphnest.models.clients import Clients
from graphnest.models.endpoint import Endpoint
from graphnest.models.failures import ProviderError

_OPENAI_MODEL = re.compile(r"gpt-(?!oss)|chatgpt|o\d")


class OpenAIBackend(StockBackend):
    """Calls that need the Responses API, or a Python class as their `response_format`, take the wrapper's path."""

    def __init__(self, endpoint: Endpoint, sampling: Mapping[str, Any], clients: Clients) -> None:
        client = openai.AsyncOpenAI(**clients.sdk_arguments(endpoint, openai.DefaultAioHttpClient))
        self._sender, self._wrapper = Sender(client), _wrapper(endpoint, sampling, client)
        super().__init__(self._wrapper, endpoint.spec.timeout)

    async def complete(self, messages: Sequence[BaseMessage], options: Options) -> AIMessage:
        if (payload := self._payload(messages, options)) is None:
            return await super().complete(messages, options)
        body = wire.loads((await self._sender.post(payload | {"stream": False})).content)
        if body.get("error"):
            raise ProviderError(body["error"])
        return wire.message_of(self._wrapper._create_chat_result(body))

    async def stream(self, messages: Sequence[BaseMessage], options: Options, answer: Answer) -> None:
        if (payload := self._payload(messages, options)) is None:
            return await super().stream(messages, options, answer)
        if self._wrapper.stream_usage:
            payload["stream_options"] = {"include_usage": True}
        events = _Events(self._wrapper, answer)
        await wire.read_events(await self._sender.post(payload | {"stream": True}), events.handle, answer)
        if not events.finished and self._wrapper.require_finish_signal:
            raise IncompleteStreamError("The stream has no finish reason.")
        return None

    def _payload(self, messages: Sequence[BaseMessage], options: Options) -> dict[str, Any] | None:
        wrapper, arguments = self._wrapper, self.arguments(options)
        if (
            wrapper.output_version
            or isinstance(arguments.get("response_format"), type)
            or wrapper._use_responses_api({**wrapper.model_kwargs, **arguments})
        ):
            return None
        plain = list(map(_plain, messages))
        others = [message for message, done in zip(messages, plain, strict=True) if done is None]
        payload = wrapper._get_request_payload(ChatPromptValue.model_construct(messages=others), **arguments)
        converted = iter(payload["messages"])
        payload["messages"] = [done or next(converted) for done in plain]
        return payload


def _plain(message: Any) -> dict[str, str] | None:
    """The wire form of a message that is only text. The wrapper would visit each of its characters."""
    kind, content = type(message), message.content
    if type(content) is not str:
        return None
    if kind is ToolMessage:
        return {"role": "tool", "content": content, "tool_call_id": message.tool_call_id}
    if message.name or (message.additional_kwargs and any(message.additional_kwargs.values())):
        return None
    if kind is AIMessage and not message.tool_calls and not message.invalid_tool_calls:
        return {"role": "assistant", "content": content}
    return {"role": "user", "content": content} if kind is HumanMessage else None


class _Events:
    def __init__(self, wrapper: BaseChatOpenAI, answer: Answer) -> None:
        self.finished = False
        self._wrapper, self._answer = wrapper, answer
        self._tracker = _StreamFinishTracker()

    def handle(self, event: dict[str, Any]) -> None:
        if event.get("error"):
            raise ProviderError(event["error"])
        choices = event.get("choices")
        if choices and not event.get("usage"):
            choice = choices[0]
            delta = choice.get("delta") or {}
            if not (
                choice.get("finish_reason")
                or choice.get("logprobs")
                or delta.get("tool_calls")
                or delta.get("refusal")
                or delta.get("function_call")
                or type(text := delta.get("content") or "") is not str
            ):
                if text:
                    self._answer.text(text)
                return
        self._convert(event)

    def _convert(self, event: dict[str, Any]) -> None:
        # The wrapper expects the keys that the SDK's models would have filled in.
        for choice in event.get("choices") or ():
            delta: dict[str, Any] = {**(choice.get("delta") or {}), "role": "assistant"}
            choice["delta"] = delta
            delta["tool_calls"] = [{"index": None, "function": {}, **call} for call in delta.get("tool_calls") or ()]
            self.finished = self.finished or bool(choice.get("finish_reason"))
        if generation := self._wrapper._convert_chunk_to_generation_chunk(event, AIMessageChunk, None):
            self._tracker.update(event, generation)
            chunk = cast(AIMessageChunk, generation.message)
            chunk.response_metadata = {**(generation.generation_info or {}), **chunk.response_metadata}
            self._answer.chunk(chunk)


class _Completions:
    """The SDK's resource, which is slow to import, and is used only by calls that take the wrapper's path."""

    def __init__(self, client: openai.AsyncOpenAI) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client.chat.completions, name)


def _wrapper(endpoint: Endpoint, sampling: Mapping[str, Any], client: openai.AsyncOpenAI) -> BaseChatOpenAI:
    spec = endpoint.spec
    # `ChatOpenAI` renames `max_tokens`, and most other servers would ignore the new name.
    is_openai = spec.provider == "openai" and (not spec.base_url or _OPENAI_MODEL.match(spec.model))
    completions = _Completions(client)
    arguments = {"stream_usage": True, "require_finish_signal": True, **spec.options, **sampling}
    # With `client` set, the wrapper makes no blocking client, which nothing here would use.
    arguments |= {"root_async_client": client, "async_client": completions, "client": completions}
    return (ChatOpenAI if is_openai else BaseChatOpenAI)(model=spec.model, base_url=endpoint.url, **arguments)
