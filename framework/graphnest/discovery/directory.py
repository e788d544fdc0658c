"""The live services, as this process last read them."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from graphnest.config import ServiceInfo
from graphnest.context import Owner
from graphnest.discovery.capability import Capability
from graphnest.discovery.records import CATALOGS, MAX_REPLICAS, PARTITION, PRESENCES, Presence
from graphnest.storage import Stale, Storage, Stored

_REMEMBERED_SECONDS = 30 * 24 * 3600


@dataclass(slots=True)
class Service:
    """`replicas` are URLs, and `urls` those that have each capability. They differ while a deploy is under way."""

    name: str
    replicas: list[str] = field(default_factory=list)
    capabilities: dict[str, Capability] = field(default_factory=dict)
    urls: dict[str, list[str]] = field(default_factory=dict)


class Directory:
    """`services` is replaced, never edited, and only when something changed. It holds those that take calls.

    `peers` names the other services that have used this database lately, alive or not.
    """

    def __init__(self, storage: Storage, service: ServiceInfo) -> None:
        self.services: dict[str, Service] = {}
        self.peers: set[str] = set()
        self._presences, self._catalogs = storage.table(PRESENCES).of(Owner()), storage.table(CATALOGS).of(Owner())
        self._own = service.name
        self._known: dict[str, list[Capability]] = {}
        self._seen: list[tuple[str, str, str]] = []
        self._reading = asyncio.Lock()
        self._read_at = 0.0

    async def on_start(self) -> None:
        await self.refresh()

    async def refresh(self) -> None:
        """Read the announcements. Callers that arrive together share one read."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at <= asked_at:
                started = time.monotonic()
                await self._read()
                self._read_at = started

    async def live(self, replica_id: str) -> Presence | None:
        """One process's announcement, read now."""
        stored = await self._presences.get(PARTITION, replica_id)
        return stored.value if stored and stored.value.expires_at > time.time() else None

    async def _read(self) -> None:
        found, now = (await self._presences.range(PARTITION, reverse=True, limit=MAX_REPLICAS))[::-1], time.time()
        self.peers = {each.value.service for each in found} - {self._own}
        serving = [each for each in found if each.value.url and each.value.expires_at > now]
        if [_summary(each) for each in serving] != self._seen:
            await self._rebuild(serving)
        await self._sweep(found, now)

    async def _rebuild(self, serving: list[Stored[Presence]]) -> None:
        """The newest replica's description of a capability wins."""
        known: dict[str, list[Capability]] = {}
        for each in serving:
            digest = each.value.catalog
            if digest in self._known:
                known[digest] = self._known[digest]
            elif digest not in known and (stored := await self._catalogs.get(PARTITION, each.id)):
                known[digest] = stored.value.capabilities
        serving = [each for each in serving if each.value.catalog in known]
        services: dict[str, Service] = {}
        for presence in (each.value for each in serving):
            _add(services.setdefault(presence.service, Service(presence.service)), presence, known[presence.catalog])
        self.services, self._known, self._seen = dict(sorted(services.items())), known, list(map(_summary, serving))

    async def _sweep(self, found: list[Stored[Presence]], now: float) -> None:
        """A service's last entry outlives it, because its paused calls may have to be cancelled."""
        last = {each.value.service: each for each in sorted(found, key=lambda each: each.value.expires_at)}
        for each in found:
            if each.value.expires_at + (_REMEMBERED_SECONDS if last[each.value.service] is each else 0) < now:
                with suppress(Stale):
                    catalog = await self._catalogs.get(PARTITION, each.id)
                    await self._presences.delete(PARTITION, each.id, revision=each.revision)
                    if catalog:
                        await self._catalogs.delete(PARTITION, each.id, revision=catalog.revision)


def _summary(stored: Stored[Presence]) -> tuple[str, str, str]:
    return stored.id, stored.value.url, stored.value.catalog


def _add(service: Service, presence: Presence, capabilities: list[Capability]) -> None:
    service.replicas.append(presence.url)
    for capability in capabilities:
        service.capabilities[capability.name] = capability
        service.urls.setdefault(capability.name, []).append(presence.url)
