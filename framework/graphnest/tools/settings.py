"""The limits on tool calls."""

from pydantic import PositiveFloat, PositiveInt

from graphnest.config import EnvSettings


class ToolSettings(EnvSettings):
    tool_timeout_seconds: PositiveFloat = 60
    tool_max_parallel: PositiveInt = 16
    tool_max_result_characters: PositiveInt = 100_000
