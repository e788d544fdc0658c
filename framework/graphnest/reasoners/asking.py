"""Which model and system prompt a question gets."""

from collections.abc import Sequence
from typing import Any, TypedDict

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, convert_to_messages

from graphnest.context import current_run
from graphnest.graphs import GraphSettings
from graphnest.models import ChatModel, ModelInitializer

Prompt = str | Sequence[Any]
"""The user's text, or a conversation in any form that LangChain reads."""


class AskOptions(TypedDict, total=False):
    """Each wins over the run's settings, which win over `AIConfig` and the catalog."""

    system: str | None
    model: str | None
    temperature: float | None
    max_tokens: int | None


class Asker:
    def __init__(self, models: ModelInitializer) -> None:
        self._models = models

    async def prepare(self, prompt: Prompt, options: AskOptions) -> tuple[ChatModel, list[BaseMessage]]:
        """The model, and a new list of the messages to send it."""
        if unknown := options.keys() - AskOptions.__annotations__.keys():
            raise TypeError(f"There is no option `{min(unknown)}`.")
        settings = current_run().settings_as(GraphSettings)
        chosen, temperature = settings.model_settings, options.get("temperature")
        model = await self._models.initialize_chat_model(
            options.get("model") or chosen.model_id,
            chosen.temperature if temperature is None else temperature,
            options.get("max_tokens") or chosen.max_tokens,
        )
        messages: list[BaseMessage] = [HumanMessage(prompt)] if isinstance(prompt, str) else convert_to_messages(prompt)
        system = settings.system_prompt if options.get("system") is None else options["system"]
        return model, [SystemMessage(system), *messages] if system else messages
