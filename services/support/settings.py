"""What `config/support.yaml`, an assistant or a request may change."""

from pydantic import Field

from graphnest import GraphSettings


class SupportSettings(GraphSettings):
    history_turns: int = Field(default=20, ge=1, description="How many of the latest turns the model reads.")
    max_tool_rounds: int = Field(default=8, ge=1, description="How often the model may call tools in one turn.")
