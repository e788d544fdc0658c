from pydantic import Field

from graphnest.config import EnvSettings

MAX_SECONDS = 366 * 24 * 3600


class CallbackSettings(EnvSettings):
    button_seconds: float = Field(default=7 * 24 * 3600, gt=0, le=MAX_SECONDS)
    callback_timeout_seconds: float = Field(default=300, gt=0)
