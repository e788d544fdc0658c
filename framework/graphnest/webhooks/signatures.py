"""Standard Webhooks signatures, under every configured secret, so that one can be rotated."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from graphnest.webhooks.settings import WebhookSettings

if TYPE_CHECKING:
    from standardwebhooks import Webhook


class Signatures:
    def __init__(self, settings: WebhookSettings) -> None:
        self._keys = [_key(secret.get_secret_value()) for secret in settings.webhook_secret]

    @property
    def enabled(self) -> bool:
        return bool(self._keys)

    def headers(self, event_id: str, body: bytes) -> dict[str, str]:
        now = datetime.now(UTC)
        return {
            "webhook-id": event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(key.sign(event_id, now, body) for key in self._keys),
        }

    def match(self, headers: Mapping[str, str], body: bytes) -> bool:
        return any(_matches(key, dict(headers), body) for key in self._keys)


def _key(secret: str) -> "Webhook":
    from standardwebhooks import Webhook

    return Webhook(secret)


def _matches(key: "Webhook", headers: dict[str, str], body: bytes) -> bool:
    from standardwebhooks import WebhookVerificationError

    try:
        key.verify(body, headers, json_parse=False)
    except (WebhookVerificationError, UnicodeError):
        return False
    return True
