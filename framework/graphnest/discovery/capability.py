"""What a service offers, as it is announced and listed."""

from collections.abc import Collection
from typing import Any, Literal

import msgspec

from graphnest.context import Caller, Parent

Kind = Literal["graph", "reasoner", "tool"]


class Capability(msgspec.Struct, frozen=True, kw_only=True):
    """A `public` one is open to end users. A `durable` one runs on a thread, so repeating a call's key is safe."""

    name: str
    kind: Kind
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = None
    tags: tuple[str, ...] = ()
    public: bool = True
    durable: bool = True
    idempotent: bool = False
    needs_approval: bool = False
    timeout: float | None = None

    def is_open_to(self, caller: Caller, parent: Parent | None = None) -> bool:
        """With a `parent`, another service's code makes the call for the caller."""
        return self.public or caller.trusted or parent is not None

    def tool_name(self, service: str) -> str:
        """The name under which other services' runs call it."""
        return service if self.kind == "graph" else f"{service}__{self.name}"


def has_any(wanted: Collection[str], present: Collection[str]) -> bool:
    """A filter: an empty one lets all through, and any other needs one match."""
    return not wanted or any(each in wanted for each in present)
