"""One chat call: replayed from the journal, or asked of a model and then of its fallbacks."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from uuid_utils import uuid7

from graphnest.context import run_if_any
from graphnest.models.chat.answer import Answer, Backend, Listener, Options
from graphnest.models.chat.tools import name_of
from graphnest.models.failures import ModelError
from graphnest.models.pricing import Spent
from graphnest.models.route import Route

logger = logging.getLogger(__name__)
Listen = Callable[[str], Listener | None]
"""Given the id of the coming message, who wants to hear it as it streams."""


class Link(NamedTuple):
    route: Route
    backend: Backend


class Chain:
    def __init__(self, links: Sequence[Link]) -> None:
        self.links = links

    async def call(self, messages: Sequence[BaseMessage], options: Options, listen: Listen) -> AIMessage:
        """The answer. A replayed one is free, and `listen` is not called for it."""
        if (run := run_if_any()) is None:
            return await _Call(messages, options, listen).through(self.links)
        name = self.links[0].route.endpoint.model_id
        task = run.journal.task()
        entry = task.entry("model", name, partial(_identity, messages, options), redo_on_retry=True)
        if entry.replayed:
            run.tokens.mute(entry.value.id)
            return _copy(entry.value)
        try:
            message = await _Call(messages, options, listen).through(self.links)
        except BaseException:
            # If the node asks again, that answer must be the first one that a restart finds.
            with suppress(ValueError):
                task.unkeyed.remove(entry)
            raise
        entry.record_lazily(_copy(message))
        return message


class _Call:
    def __init__(self, messages: Sequence[BaseMessage], options: Options, listen: Listen) -> None:
        self._messages, self._options = messages, options
        self._id = str(uuid7())
        self._listener = listen(self._id)
        self._answer: Answer | None = None

    async def through(self, links: Sequence[Link]) -> AIMessage:
        """A model with a fallback gets one attempt, as the next can answer now. Only the last waits and retries."""
        for route, backend in links[:-1]:
            try:
                return await route.call(partial(self._attempt, backend), may_retry=lambda: False)
            except ModelError as error:
                if not self._is_silent():
                    raise
                logger.warning("%s Its fallback is asked instead.", error.message)
        return await links[-1].route.call(partial(self._attempt, links[-1].backend), may_retry=self._is_silent)

    def _is_silent(self) -> bool:
        return self._answer is None or not self._answer.started

    async def _attempt(self, backend: Backend) -> tuple[AIMessage, Spent]:
        if self._listener is None:
            message = await backend.complete(self._messages, self._options)
            message.id = self._id
        else:
            self._answer = Answer(self._id, self._listener)
            await backend.stream(self._messages, self._options, self._answer)
            message = self._answer.finish()
        return message, self._spent(message)

    def _spent(self, message: AIMessage) -> Spent:
        if (usage := message.usage_metadata) is None:
            sent, made = count_tokens_approximately(self._messages), count_tokens_approximately([message])
            return Spent(sent, made, estimated=True)
        cache: Any = usage.get("input_token_details", {})
        written = sum(cache.get(key) or 0 for key in _CACHE_WRITES)
        return Spent(usage["input_tokens"], usage["output_tokens"], cache.get("cache_read") or 0, written)


_CONTAINERS = ("additional_kwargs", "response_metadata", "usage_metadata", "tool_calls", "invalid_tool_calls")
_CACHE_WRITES = ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


def _identity(messages: Sequence[BaseMessage], options: Options) -> Any:
    """What the model is asked, without the message ids and metadata that differ between attempts."""
    asked = [
        (m.type, m.name, m.content, [(c["name"], c["args"]) for c in getattr(m, "tool_calls", ())]) for m in messages
    ]
    return asked, {**options, "tools": sorted(map(name_of, options.get("tools", ())))}


def _copy(message: AIMessage) -> AIMessage:
    """A copy that the node's edits to its message do not reach."""
    if message.tool_calls or not isinstance(message.content, str):
        return message.model_copy(deep=True)
    return message.model_copy(update={name: copy(getattr(message, name)) for name in _CONTAINERS})
