"""Assistants: a saved version plus settings, shared within a tenant."""

import uuid
from typing import Any

import msgspec

from graphnest.config import ServiceInfo
from graphnest.context import Caller, Owner
from graphnest.errors import NotFound
from graphnest.storage import Collection, Index, Storage

# The namespace that LangGraph's servers derive a graph's default assistant id from, so that saved ids keep working.
_GRAPH_NAMESPACE = uuid.UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")


class Assistant(msgspec.Struct, frozen=True, omit_defaults=True):
    """`config["configurable"]` may hold `graph_version` and `graph_settings`; `version` counts the edits."""

    id: str
    name: str = ""
    description: str | None = None
    config: dict[str, Any] = {}
    context: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    version: int = 1
    created_at: float = 0.0
    updated_at: float = 0.0


ASSISTANTS = Collection(
    "assistants", Assistant, (Index("created", order=lambda it: f"{it.created_at:018.6f}"),), threaded=False
)


class Assistants:
    def __init__(self, storage: Storage, service: ServiceInfo) -> None:
        self._table = storage.table(ASSISTANTS)
        self.default = Assistant(str(uuid.uuid5(_GRAPH_NAMESPACE, service.name)), name=service.name)

    async def get(self, caller: Caller, assistant_id: str | None) -> Assistant:
        """The tenant's assistant of that id. No id, or the service's name, means the default one."""
        if not assistant_id or assistant_id in (self.default.id, self.default.name):
            return self.default
        if (stored := await self._table.of(Owner(caller.tenant_id)).get(assistant_id)) is None:
            raise NotFound(f"There is no assistant `{assistant_id[:80]}`. The default one is `{self.default.name}`.")
        return stored.value
