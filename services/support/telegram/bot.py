"""Calls to the Bot API. The token is part of every URL, so no error here quotes one."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import aiohttp

from graphnest.errors import UpstreamError
from services.support.telegram.settings import TelegramSettings

CALL_SECONDS = 20
PAUSE_SECONDS = 5


class BotError(UpstreamError):
    """With no `retry_after`, Telegram would refuse the same call again."""


@dataclass
class Bot:
    settings: TelegramSettings
    session: aiohttp.ClientSession

    async def call(self, method: str, **parameters: Any) -> None:
        token = self.settings.bot_token.get_secret_value() if self.settings.bot_token else ""
        try:
            async with self.session.post(f"{self.settings.api_url}/bot{token}/{method}", json=parameters) as response:
                body = await response.json()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise BotError(f"`{method}` failed: {type(error).__name__}.", retry_after=PAUSE_SECONDS) from None
        if not body["ok"]:
            wait = body.get("parameters", {}).get("retry_after", PAUSE_SECONDS if response.status >= 500 else None)
            raise BotError(f"Telegram refused `{method}`: {body.get('description')}", retry_after=wait)


async def open_bot(settings: TelegramSettings) -> AsyncIterator[Bot]:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=CALL_SECONDS)) as session:
        yield Bot(settings, session)
