"""Any LangChain chat model as a backend."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import Runnable

from graphnest.errors import GraphnestError
from graphnest.models.chat.answer import Answer, Options
from graphnest.models.chat.simulated import as_chunk
from graphnest.models.clients import is_stalling
from graphnest.models.endpoint import NO_KEY, Endpoint


class StockBackend:
    """The inner model gets no callbacks, as those already follow the model in front of it."""

    def __init__(self, model: BaseChatModel, timeout: float) -> None:
        self._model, self._timeout = model, timeout

    @property
    def profile(self) -> Mapping[str, Any]:
        return self._model.profile or {}

    async def complete(self, messages: Sequence[BaseMessage], options: Options) -> AIMessage:
        async with asyncio.timeout(self._timeout):
            return await self.bound(options).ainvoke(messages, {"callbacks": []})

    async def stream(self, messages: Sequence[BaseMessage], options: Options, answer: Answer) -> None:
        async with asyncio.timeout(self._timeout) as silence:
            async for chunk in self.bound(options).astream(messages, {"callbacks": []}):
                silence.reschedule(asyncio.get_running_loop().time() + self._timeout)
                answer.chunk(chunk if isinstance(chunk, AIMessageChunk) else as_chunk(chunk))

    def bound(self, options: Options) -> Runnable[LanguageModelInput, AIMessage]:
        return self._model.bind_tools(**options) if "tools" in options else self._model.bind(**options)

    def arguments(self, options: Options) -> dict[str, Any]:
        """The options in the vendor's own form."""
        return dict(getattr(self.bound(options), "kwargs", {}) if "tools" in options else options)


class _ProviderBackend(StockBackend):
    """Its connections are its own, and belong to the service's event loop."""

    def bound(self, options: Options) -> Runnable[LanguageModelInput, AIMessage]:
        if is_stalling():
            raise GraphnestError("In an async node, this provider's models take `ainvoke`, and no blocking call.")
        return super().bound(options)


def by_provider_name(endpoint: Endpoint, sampling: Mapping[str, Any]) -> StockBackend:
    from langchain.chat_models import init_chat_model

    spec = endpoint.spec
    access = {"api_key": endpoint.key or (spec.base_url and NO_KEY), "base_url": spec.base_url}
    arguments = {"max_retries": 0, **{k: v for k, v in access.items() if v}, **spec.options, **sampling}
    return _ProviderBackend(init_chat_model(spec.model, model_provider=spec.provider, **arguments), spec.timeout)
