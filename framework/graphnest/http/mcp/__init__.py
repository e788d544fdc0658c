"""`/mcp`: the service as a stateless MCP server, for outside clients and for other services."""
