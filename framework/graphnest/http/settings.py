"""Where the service listens, and the limits of a request."""

from pydantic import Field

from graphnest.config import EnvSettings


class HttpSettings(EnvSettings):
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    max_body_mb: float = Field(default=80, gt=0)
    max_bodies_mb: float = Field(default=128, gt=0)
    heartbeat_seconds: float = Field(default=10, gt=0)
