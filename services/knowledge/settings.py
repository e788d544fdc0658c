"""The `KNOWLEDGE_*` variables."""

from pathlib import Path

from pydantic import Field

from graphnest import EnvSettings


class KnowledgeSettings(EnvSettings, env_prefix="KNOWLEDGE_"):
    dir: Path = Path("docs")
    candidates: int = Field(default=16, ge=1, le=200)
    """How many of the nearest passages the reranker reads."""
    min_score: float = -6
    """On the reranker's own scale. The default suits the local model, whose scores run from about -11 to 11."""
