"""One attempt to deliver one event."""

import asyncio
import time
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, NamedTuple

from graphnest.errors import Invalid
from graphnest.webhooks.destinations import Destinations
from graphnest.webhooks.settings import WebhookSettings
from graphnest.webhooks.signatures import Signatures

if TYPE_CHECKING:
    from graphnest.webhooks.client import Client

_HEADERS = {"Content-Type": "application/json", "User-Agent": "graphnest"}


class Miss(NamedTuple):
    """Why an event did not arrive. No further attempt can help one that is `final`."""

    reason: str
    final: bool = False
    retry_after: float = 0.0


class Courier:
    def __init__(self, settings: WebhookSettings, destinations: Destinations, signatures: Signatures) -> None:
        self._settings, self._destinations, self._signatures = settings, destinations, signatures
        self._client: Client | None = None

    async def send(self, url: str, event_id: str, body: bytes) -> Miss | None:
        client, headers = self._connect(), {**_HEADERS, **self._signatures.headers(event_id, body)}
        try:
            async with asyncio.timeout(self._settings.webhook_timeout_seconds):
                status, retry_after = await client.post(url, body, headers)
        except Invalid as refusal:
            return Miss(refusal.message, final=True)
        except OSError as error:
            return Miss(f"No answer came: {str(error) or 'the time ran out'}.")
        if 300 <= status < 400:
            return Miss(f"The receiver answered {status}, a redirect that is not followed.", final=True)
        return None if status < 300 else Miss(f"The receiver answered {status}.", status == 410, _seconds(retry_after))

    async def __aenter__(self) -> "Courier":
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._client:
            await self._client.close()

    def _connect(self) -> "Client":
        if self._client is None:
            from graphnest.webhooks.client import Client

            self._client = Client(self._destinations, follow_redirects=self._settings.webhook_follow_redirects)
        return self._client


def _seconds(retry_after: str) -> float:
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
