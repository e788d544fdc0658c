from typing import Literal

from pydantic import Field

from graphnest.config import EnvSettings


class CheckpointSettings(EnvSettings):
    checkpointer: Literal["graphnest", "mongodb-saver"] = "graphnest"
    cache_mb: float = Field(default=128, ge=0, description="About how much memory decoded threads may hold.")
