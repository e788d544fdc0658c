"""What each process tells the others. None of it is a credential."""

import msgspec

from graphnest.discovery.capability import Capability
from graphnest.storage import Collection

PARTITION = "replicas"
MAX_REPLICAS = 10_000


class Presence(msgspec.Struct, frozen=True):
    """A process. With no `url` it takes no calls, and with no `public_key` it has made none."""

    service: str
    url: str
    catalog: str
    """The digest of its capabilities, so that they are read only when they are new."""
    public_key: bytes
    expires_at: float


class Catalog(msgspec.Struct, frozen=True):
    capabilities: list[Capability]


# Both are stored under the process's id, which sorts by its start.
PRESENCES = Collection("presences", Presence, shared=True)
CATALOGS = Collection("catalogs", Catalog, shared=True)
