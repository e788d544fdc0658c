"""MCP's tools and results in our terms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from mcp_types import CallToolResult, ContentBlock, EmbeddedResource, ResourceLink, TextContent, Tool

from graphnest.context import digest
from graphnest.tools.config import ServerConfig, ruled
from graphnest.tools.result import ToolResult
from graphnest.tools.spec import ToolSpec


@dataclass(frozen=True, slots=True)
class Catalog:
    """A server's list. `remote_names` gives the server's own name for each of ours."""

    listed: Sequence[Tool] = ()
    specs: dict[str, ToolSpec] = field(default_factory=dict)
    remote_names: dict[str, str] = field(default_factory=dict)


def to_catalog(tools: Sequence[Tool], server: str, config: ServerConfig) -> Catalog:
    catalog, taken = Catalog(tools), {config.prefix + tool.name for tool in tools}
    for tool in tools:
        name = _acceptable(config.prefix + tool.name, taken)
        taken.add(name)
        catalog.specs[name] = ruled(_to_spec(tool, name, server, config), tool.name, config.tools)
        catalog.remote_names[name] = tool.name
    return catalog


def to_result(result: CallToolResult) -> ToolResult:
    """`data` is the structured content, else the text, else (with images or files) the list of MCP blocks."""
    text = "\n".join(map(_wording, result.content))
    if result.is_error:
        return ToolResult(False, result.structured_content, text)
    if result.structured_content is not None:
        return ToolResult(True, result.structured_content, text=text or None)
    if all(isinstance(block, TextContent) for block in result.content):
        return ToolResult(True, text)
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    return ToolResult(True, blocks, text=text)


def _acceptable(name: str, taken: set[str]) -> str:
    """MCP allows dots and longer names, which model providers refuse."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if 0 < len(plain) <= 64 and (plain == name or plain not in taken):
        return plain
    return f"{plain[:55]}_{digest(name)[:8]}"


def _to_spec(tool: Tool, name: str, server: str, config: ServerConfig) -> ToolSpec:
    hints = tool.annotations
    return ToolSpec(
        name=name,
        description=tool.description or tool.title or "",
        schema={"type": "object", "properties": {}, **tool.input_schema},
        tags=tuple(config.tags),
        agent_id=server,
        idempotent=bool(hints and (hints.idempotent_hint or hints.read_only_hint)),
        timeout=config.timeout,
    )


def _wording(block: ContentBlock) -> str:
    """Binary content is only named: as base64 text it would fill the model's context and tell it nothing."""
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ResourceLink):
        return f"[link to {block.name}: {block.uri}]"
    if isinstance(block, EmbeddedResource):
        return getattr(block.resource, "text", f"[file: {block.resource.uri}]")
    return f"[{block.type}: {block.mime_type}]"
