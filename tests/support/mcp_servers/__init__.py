"""Real MCP servers for tests: a small shop on the official SDK, and a way to host it over HTTP."""
