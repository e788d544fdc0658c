"""MCP servers as sources of tools. The SDK and aiohttp are imported only once a server is configured."""

from graphnest.tools.servers.registry import McpServers

__all__ = ["McpServers"]
