"""Anthropic. `langchain-anthropic` converts; only plain text bypasses it."""

from collections.abc import Mapping, Sequence
from typing import Any

import anthropic
from anthropic._models import construct_type
from anthropic.types import Message, RawMessageStreamEvent
from langchain_anthropic import chat_models as stock
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import Runnable

from graphnest.models.chat import wire
from graphnest.models.chat.answer import Answer, Options
from graphnest.models.chat.stock import StockBackend
from graphnest.models.clients import Clients
from graphnest.models.endpoint import Endpoint
from graphnest.models.failures import ProviderError

_PATH = "/v1/messages"
_CONVERTED_EVENTS = {"message_start", "message_delta", "content_block_start", "content_block_delta"}


class AnthropicBackend(StockBackend):
    """Calls that use a beta take the wrapper's path."""

    def __init__(self, endpoint: Endpoint, sampling: Mapping[str, Any], clients: Clients) -> None:
        spec = endpoint.spec
        access = clients.sdk_arguments(endpoint, anthropic.DefaultAioHttpClient)
        # Its own spans would repeat ours, and could hold errors that nobody has scrubbed.
        self._client = anthropic.AsyncAnthropic(**access, open_telemetry=False)
        arguments = {"model": spec.model, "require_finish_signal": True, **spec.options, **sampling}
        self._wrapper = stock.ChatAnthropic(async_client=self._client, **arguments)
        super().__init__(self._wrapper, spec.timeout)

    async def complete(self, messages: Sequence[BaseMessage], options: Options) -> AIMessage:
        if (payload := self._payload(messages, options)) is None:
            return await super().complete(messages, options)
        return wire.message_of(self._wrapper._format_output(await wire.post(self._client, _PATH, payload, Message)))

    async def stream(self, messages: Sequence[BaseMessage], options: Options, answer: Answer) -> None:
        if (payload := self._payload(messages, options)) is None:
            return await super().stream(messages, options, answer)
        events = _Events(self._wrapper, answer, in_blocks=_answers_in_blocks(payload))
        await wire.read_events(await wire.post(self._client, _PATH, payload | {"stream": True}), events.handle, answer)
        if not events.finished and self._wrapper.require_finish_signal:
            raise IncompleteStreamError("The stream has no stop reason.")
        return None

    def bound(self, options: Options) -> Runnable[LanguageModelInput, AIMessage]:
        # The wrapper would take OpenAI's words for the names of tools.
        if (choice := options.get("tool_choice")) in ("none", "required", True):
            options = {**options, "tool_choice": {"type": "none"} if choice == "none" else "any"}
        return super().bound(options)

    def _payload(self, messages: Sequence[BaseMessage], options: Options) -> dict[str, Any] | None:
        prompt = ChatPromptValue.model_construct(messages=messages)
        payload = self._wrapper._get_request_payload(prompt, **self.arguments(options))
        return None if "betas" in payload or self._wrapper.output_version else payload


def _answers_in_blocks(payload: dict[str, Any]) -> bool:
    checks = (stock._tools_in_params, stock._thinking_in_params, stock._compact_in_params, stock._documents_in_params)
    return any(check(payload) for check in checks) or stock._has_always_on_thinking(payload["model"])


class _Events:
    def __init__(self, wrapper: stock.ChatAnthropic, answer: Answer, *, in_blocks: bool) -> None:
        self.finished = False
        self._wrapper, self._answer, self._in_blocks = wrapper, answer, in_blocks
        self._block_start: Any = None

    def handle(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind == "content_block_delta" and event["delta"]["type"] == "text_delta":
            if text := event["delta"]["text"]:
                self._answer.text(text, event["index"] if self._in_blocks else None)
        elif kind == "error":
            raise ProviderError(event.get("error"))
        elif kind in _CONVERTED_EVENTS:
            self._convert(construct_type(value=event, type_=RawMessageStreamEvent))

    def _convert(self, event: Any) -> None:
        chunk, self._block_start = self._wrapper._make_message_chunk_from_anthropic_event(
            event, coerce_content_to_string=not self._in_blocks, block_start_event=self._block_start
        )
        if chunk is not None:
            self.finished = self.finished or chunk.chunk_position == "last"
            self._answer.chunk(chunk)
