"""The scripted model and MCP server. They share the cores with the contestant, so they do as little as they can."""
