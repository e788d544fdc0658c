"""What memory embeds, with which model, and how much of it a process keeps for searching."""

from pydantic import Field

from graphnest.config import EnvSettings


class MemorySettings(EnvSettings):
    memory_embedding_model: str | None = None
    memory_index_fields: tuple[str, ...] = ("$",)
    memory_cache_mb: float = Field(default=1024, gt=0)
