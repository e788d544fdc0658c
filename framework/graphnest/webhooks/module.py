"""The webhooks' providers."""

from graphnest.di import module
from graphnest.webhooks.courier import Courier
from graphnest.webhooks.destinations import Destinations, Resolver
from graphnest.webhooks.outbox import Outbox
from graphnest.webhooks.run_events import RunEvents
from graphnest.webhooks.settings import WebhookSettings
from graphnest.webhooks.signatures import Signatures
from graphnest.webhooks.webhooks import Webhooks


@module(
    providers=[Courier, Destinations, Outbox, Resolver, RunEvents, Signatures, Webhooks, WebhookSettings],
    exports=[Webhooks, WebhookSettings],
    is_global=True,
)
class WebhooksModule: ...
