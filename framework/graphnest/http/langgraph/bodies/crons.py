"""Requests about crons."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from graphnest.crons import Schedule
from graphnest.errors import Invalid
from graphnest.http.examples import SERVICE
from graphnest.http.langgraph.bodies.common import ApiBody, Filter, Several, Sorted, example
from graphnest.http.langgraph.bodies.runs import HELLO, Breakpoints, RunConfig, RunOptions
from graphnest.http.langgraph.shapes import CronField
from graphnest.http.langgraph.streaming.modes import StreamMode
from graphnest.http.responses import Body, Many
from graphnest.runs import RunRequest


class CronBody(RunOptions):
    model_config = example(assistant_id=SERVICE, schedule="0 9 * * MON", timezone="Europe/Paris", input=HELLO)

    schedule: str = Field(max_length=1000, description="Five fields, or six with the seconds first.")
    timezone: str | None = Field(None, max_length=100, description="An IANA name; UTC if none.")
    end_time: datetime | None = None
    enabled: bool = True
    on_run_completed: Literal["delete", "keep"] | None = Field(None, description="What becomes of a tick's new thread.")

    def timing(self) -> Schedule:
        end = self.end_time.replace(tzinfo=self.end_time.tzinfo or UTC).timestamp() if self.end_time else None
        return Schedule(self.schedule, self.timezone, end, self.enabled)

    def request(self, service: str, thread_id: str | None) -> RunRequest:
        if thread_id and self.on_run_completed == "delete":
            raise Invalid("`on_run_completed: delete` is only for a cron that names no thread.")
        request = super().request(service, thread_id)
        request.temporary = thread_id is None and self.on_run_completed != "keep"
        return request

    def payload(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class CronPatch(Body):
    """`metadata` is merged by key, any other field is replaced, and `null` clears one."""

    model_config = example(enabled=False)

    schedule: str | None = None
    timezone: str | None = None
    end_time: datetime | None = None
    enabled: bool | None = None
    on_run_completed: Literal["delete", "keep"] | None = None
    input: Any = None
    metadata: dict[str, Any] | None = None
    config: RunConfig | None = None
    context: dict[str, Any] | None = None
    interrupt_before: Breakpoints = None
    interrupt_after: Breakpoints = None
    webhook: str | None = None
    stream_mode: Several[StreamMode] | None = None
    stream_subgraphs: bool | None = None
    stream_resumable: bool | None = None
    durability: Literal["sync", "async", "exit"] | None = None

    def over(self, payload: dict[str, Any]) -> dict[str, Any]:
        metadata = {**payload.get("metadata", {}), **(self.metadata or {})}
        return {**payload, **self.model_dump(exclude_unset=True), **({"metadata": metadata} if metadata else {})}


class CronCount(ApiBody):
    model_config = example(assistant_id=SERVICE)

    assistant_id: str | None = None
    thread_id: str | None = None
    enabled: bool | None = None
    metadata: Filter = Field(default_factory=dict)


class CronSearch(CronCount, Sorted):
    sort_by: Literal[
        "cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"
    ] = "created_at"
    select: Many[CronField] = Field(default_factory=list)
