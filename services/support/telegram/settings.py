"""The `TELEGRAM_*` variables."""

from typing import Self

from pydantic import SecretStr, model_validator

from graphnest import EnvSettings


class TelegramSettings(EnvSettings, env_prefix="TELEGRAM_"):
    bot_token: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    api_url: str = "https://api.telegram.org"

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if bool(self.bot_token) != bool(self.webhook_secret):
            raise ValueError("set both `TELEGRAM_BOT_TOKEN` and `TELEGRAM_WEBHOOK_SECRET`, or neither")
        return self
