"""The log's form, and how usage is kept."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from graphnest.config import EnvSettings

_ANY_CASE = BeforeValidator(lambda value: str(value).lower())


class TelemetrySettings(EnvSettings):
    log_level: Annotated[Literal["debug", "info", "warning", "error", "critical"], _ANY_CASE] = "info"
    log_format: Annotated[Literal["auto", "json", "text"], _ANY_CASE] = "auto"
    usage_flush_seconds: float = Field(default=10, gt=0)
    usage_retention_days: int = Field(default=400, ge=1)
