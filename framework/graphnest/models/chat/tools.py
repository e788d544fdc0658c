"""Tools in OpenAI's form, which every provider's class accepts."""

from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

MAX_KEPT_SCHEMAS = 2048


class ToolSchemas:
    """Remembers conversions by the tool's schema, not by the tool, which may be made anew for each run."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Any, ...], tuple[object, dict[str, Any]]] = {}

    def convert(self, tool: Any, strict: bool | None) -> Any:
        """Dicts, and tools with `extras`, may mean something to one vendor only, so they stay as they are."""
        if isinstance(tool, dict) or getattr(tool, "extras", None):
            return tool
        schema = tool.args_schema if isinstance(tool, BaseTool) else tool
        if not isinstance(schema, type | dict):
            return convert_to_openai_tool(tool, strict=strict)
        key = (id(schema), strict, *((tool.name, tool.description) if isinstance(tool, BaseTool) else ()))
        if (kept := self._kept.get(key)) is None:
            if len(self._kept) >= MAX_KEPT_SCHEMAS:
                self._kept.clear()
            # Holding the schema keeps its id from being used again.
            kept = self._kept[key] = (schema, convert_to_openai_tool(tool, strict=strict))
        return kept[1]


def name_of(tool: Any) -> str:
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name") or tool.get("title") or tool.get("type"))
    return str(getattr(tool, "name", None) or tool.__name__)
