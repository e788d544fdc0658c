"""The bodies of the `/store` routes, as `langgraph-sdk` sends and reads them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from graphnest.http.lazy import LazyModel
from graphnest.http.responses import Body, Many

MAX_PAGE = 1000


def _check_label(label: str) -> str:
    if not label or "." in label or "\0" in label:
        raise ValueError("a namespace's label is not empty, and holds no period or NUL")
    return label


def _check_root(namespace: tuple[str, ...]) -> tuple[str, ...]:
    if not namespace or namespace[0] == "langgraph":
        raise ValueError("a namespace has at least one label, and the first is not `langgraph`")
    return namespace


Labels = Annotated[tuple[Annotated[str, AfterValidator(_check_label)], ...], Field(fail_fast=True)]


class ItemKey(Body):
    namespace: Annotated[Labels, AfterValidator(_check_root)] = Field(examples=[["notes"]])
    key: str = Field(examples=["drink"])


class PutBody(ItemKey):
    value: dict[str, Any] = Field(examples=[{"text": "Takes tea without sugar."}])
    index: Literal[False] | Many[str] | None = Field(None, description="The fields to embed, or `false` for none.")
    ttl: float | None = Field(None, gt=0, description="Minutes since its last read or write that the item lives.")


class SearchBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"namespace_prefix": ["notes"], "query": "tea"}]})

    namespace_prefix: Labels | None = None
    filter: dict[str, Any] | None = None
    query: str | None = Field(None, description="Ranks by meaning. It needs an embedding model.")
    limit: int = Field(10, ge=0, le=MAX_PAGE)
    offset: int = Field(0, ge=0)
    refresh_ttl: bool | None = None


class NamespacesBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"prefix": ["notes"], "max_depth": 2}]})

    prefix: Labels | None = None
    suffix: Labels | None = None
    max_depth: int | None = Field(None, ge=0)
    limit: int = Field(100, ge=0, le=MAX_PAGE)
    offset: int = Field(0, ge=0)


class StoreItem(LazyModel):
    namespace: list[str] = Field(examples=[["notes"]])
    key: str = Field(examples=["drink"])
    value: dict[str, Any] = Field(examples=[{"text": "Takes tea without sugar."}])
    created_at: datetime
    updated_at: datetime


class FoundItem(StoreItem):
    score: float | None


class FoundItems(LazyModel):
    items: list[FoundItem]


class Namespaces(LazyModel):
    namespaces: list[list[str]] = Field(examples=[[["notes"]]])
