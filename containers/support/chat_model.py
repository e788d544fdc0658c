"""Choosing the default chat model from `.env`."""

from typing import Self

from pydantic import AnyHttpUrl, SecretStr, model_validator

from graphnest import AIConfig
from graphnest.config import EnvSettings


class ChatSettings(EnvSettings, env_prefix="CHAT_"):
    """`model` is an id in `config/models.yaml`, a model of OpenAI, or one of the compatible server at `base_url`."""

    model: str | None = None
    base_url: AnyHttpUrl | None = None
    api_key: SecretStr | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.base_url and not self.model:
            raise ValueError("`CHAT_BASE_URL` needs `CHAT_MODEL`, that server's name for the model")
        if self.api_key and not self.model:
            raise ValueError("`CHAT_API_KEY` needs `CHAT_MODEL`")
        return self


def default_chat_model(settings: ChatSettings) -> AIConfig:
    """With no variable set, the catalog's `default` stays."""
    return AIConfig(
        model=settings.model,
        base_url=str(settings.base_url) if settings.base_url else None,
        api_key_env="CHAT_API_KEY" if settings.api_key else None,
    )
