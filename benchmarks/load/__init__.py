"""The clients. They check every answer."""
