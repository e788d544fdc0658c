from pydantic import Field

from graphnest.config import EnvSettings

MAX_HOURS = 366 * 24


class ApprovalSettings(EnvSettings):
    approval_hours: float = Field(default=72, gt=0, le=MAX_HOURS)
    approval_webhook_url: str | None = None
