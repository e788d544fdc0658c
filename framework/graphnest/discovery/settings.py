"""Where other services reach this one, and the limits of a call between services."""

from pydantic import Field

from graphnest.config import EnvSettings


class DiscoverySettings(EnvSettings):
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s@?#]+$")
    discovery_seconds: float = Field(default=1, ge=0.02)
    max_call_depth: int = Field(default=8, ge=1)
    call_timeout_seconds: float = Field(default=600, gt=0)
