"""`Memory`: what nodes inject to remember things."""

import asyncio
import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from langgraph.store.base import BaseStore
from pydantic import BaseModel

from graphnest.context import Caller
from graphnest.memory.items import Items
from graphnest.memory.scopes import MemoryScope, Subject
from graphnest.memory.store import ScopedStore

DEFAULT_NAMESPACE = "memory"
_BOX = "value"
Labels = str | Sequence[str]


class Recalled(NamedTuple):
    """`score` is the cosine similarity to the query, or None if there was no query or the item is not embedded."""

    key: str
    value: Any
    score: float | None
    namespace: tuple[str, ...]


class Memory:
    """JSON values by key, in a scope of the current run: its own, its thread's, user's, tenant's, or everyone's."""

    def __init__(self, items: Items) -> None:
        self._items, self._loop = items, asyncio.get_running_loop()
        self._subject: Subject | None = None

    def of(self, caller: Caller, thread_id: str = "") -> Self:
        """The same memory for a named caller, for use outside a run."""
        named = copy.copy(self)
        named._subject = Subject(caller, thread_id)
        return named

    def store(self, scope: MemoryScope = "user") -> BaseStore:
        """The scope as a LangGraph store, which also has batches and blocking methods."""
        return ScopedStore(self._items, scope, self._subject, self._loop)

    async def set(
        self,
        key: str,
        value: Any,
        *,
        scope: MemoryScope = "user",
        namespace: Labels = DEFAULT_NAMESPACE,
        ttl_seconds: float | None = None,
        index: list[str] | Literal[False] | None = None,
    ) -> None:
        """Store the value durably. `index` names the fields to embed; `False` embeds nothing."""
        minutes = None if ttl_seconds is None else ttl_seconds / 60
        await self.store(scope).aput(_labels(namespace), key, _boxed(value), index, ttl=minutes)

    async def get(
        self,
        key: str,
        default: Any = None,
        *,
        scope: MemoryScope = "user",
        namespace: Labels = DEFAULT_NAMESPACE,
        refresh_ttl: bool = False,
    ) -> Any:
        item = await self.store(scope).aget(_labels(namespace), key, refresh_ttl=refresh_ttl)
        return default if item is None else _unboxed(item.value)

    async def delete(self, key: str, *, scope: MemoryScope = "user", namespace: Labels = DEFAULT_NAMESPACE) -> None:
        await self.store(scope).adelete(_labels(namespace), key)

    async def search(
        self,
        query: str | None = None,
        *,
        scope: MemoryScope = "user",
        namespace: Labels = (),
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool = False,
    ) -> list[Recalled]:
        """The items in and below `namespace` that pass `filter`: nearest in meaning first, or else oldest first."""
        found = await self.store(scope).asearch(
            _labels(namespace), query=query, filter=filter, limit=limit, offset=offset, refresh_ttl=refresh_ttl
        )
        return [Recalled(item.key, _unboxed(item.value), item.score, item.namespace) for item in found]


def _labels(namespace: Labels) -> tuple[str, ...]:
    return (namespace,) if isinstance(namespace, str) else tuple(namespace)


def _boxed(value: Any) -> Mapping[str, Any]:
    """A store holds only objects, so any other value, and an object that looks like the box, goes in a box."""
    value = value.model_dump(mode="json") if isinstance(value, BaseModel) else value
    return value if isinstance(value, Mapping) and list(value) != [_BOX] else {_BOX: value}


def _unboxed(value: dict[str, Any]) -> Any:
    return value[_BOX] if list(value) == [_BOX] else value
