"""Webhooks, as other features and users' providers use them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from graphnest.context import Owner, to_json
from graphnest.errors import Invalid, Unauthenticated
from graphnest.webhooks.destinations import Destinations
from graphnest.webhooks.outbox import Delivery, Outbox
from graphnest.webhooks.signatures import Signatures

_EVENT_ID = re.compile(r"[!-~]{1,256}")


class Webhooks:
    def __init__(self, destinations: Destinations, outbox: Outbox, signatures: Signatures) -> None:
        self._destinations, self._outbox, self._signatures = destinations, outbox, signatures

    @property
    def enabled(self) -> bool:
        """Whether a secret is set. Without one, nothing is sent or accepted."""
        return self._signatures.enabled

    async def check_url(self, url: str) -> None:
        """Raise `Invalid` unless events can be signed and may be sent there. Each connection is checked again."""
        if not self.enabled:
            raise Invalid("Webhooks are signed, so naming one needs `GRAPHNEST_WEBHOOK_SECRET` set on the service.")
        await self._destinations.check(url)

    async def enqueue(
        self, owner: Owner, thread_id: str, event_id: str, url: str, event_type: str, payload: Mapping[str, Any]
    ) -> None:
        """Store an event, whose body is `payload` plus `type`. It is sent at least once, and erased with the thread.

        An `event_id` that the thread is sending, or finished with in the last day, changes nothing.
        """
        if not _EVENT_ID.fullmatch(event_id):
            raise Invalid("A webhook's event id has 1 to 256 printable ASCII characters, and no space.")
        await self._outbox.add(owner, thread_id, event_id, Delivery(url, event_type, to_json(payload)))

    def verify(self, headers: Mapping[str, str], body: bytes) -> Any:
        """The JSON of an inbound webhook that one of the secrets signed within five minutes.

        What this service sends passes too, so check that the body is the kind of event that you expect.
        """
        if not self._signatures.match(headers, body):
            raise Unauthenticated("The webhook's signature is missing, wrong, or more than five minutes old.")
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise Invalid("The webhook's body is not JSON.") from None
