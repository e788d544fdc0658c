"""The scripted model, embedder and MCP server. They share the cores with the contestant, so they do little."""
