"""Requests about assistants."""

from typing import Any, Literal

from pydantic import Field

from graphnest.http.langgraph.bodies.common import ApiBody, AssistantConfig, Filter, Paged, Sorted, example
from graphnest.http.langgraph.shapes import AssistantField
from graphnest.http.responses import Many

_TERSE = {"configurable": {"graph_settings": {"system_prompt": "Be brief."}}}


class AssistantPatch(ApiBody):
    model_config = example(name="Terse", config=_TERSE)

    graph_id: str | None = Field(None, description="The service's name.")
    name: str = Field("Untitled", max_length=1000)
    description: str | None = None
    config: AssistantConfig = Field(default_factory=AssistantConfig)
    context: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, include={"name", "description", "config", "context", "metadata"})


class AssistantCreate(AssistantPatch):
    assistant_id: str | None = Field(None, max_length=256, pattern=r"^[\w.:@-]+$")
    if_exists: Literal["raise", "do_nothing"] = "raise"

    def given(self) -> dict[str, Any]:
        return {"name": self.name, **super().given(), **({"id": self.assistant_id} if self.assistant_id else {})}


class AssistantCount(ApiBody):
    model_config = example(name="terse")

    graph_id: str | None = None
    name: str = Field("", description="A part of the name, in any case.")
    metadata: Filter = Field(default_factory=dict)


class AssistantSearch(AssistantCount, Sorted):
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "created_at"
    select: Many[AssistantField] = Field(default_factory=list)


class VersionsBody(Paged):
    model_config = example(limit=10)

    metadata: Filter = Field(default_factory=dict)


class LatestBody(ApiBody):
    model_config = example(version=1)

    version: int = Field(ge=1, le=2**31)


class DeleteQuery(ApiBody):
    delete_threads: bool = Field(False, description="Also erase the caller's threads that last ran this assistant.")


class GraphQuery(ApiBody):
    version: str | None = Field(None, max_length=100, description="Draw this version, not the assistant's.")
    xray: int | bool = Field(
        False, description="Draw subgraphs too: all, or to this depth.", union_mode="left_to_right"
    )


class SubgraphsQuery(ApiBody):
    recurse: bool = False
