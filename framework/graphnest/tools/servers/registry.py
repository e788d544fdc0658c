"""The servers of `tools.yaml`."""

import asyncio
from typing import TYPE_CHECKING

from graphnest.di import Health
from graphnest.errors import StartupError
from graphnest.tools.config import ToolsConfig

if TYPE_CHECKING:
    from graphnest.tools.servers.source import ServerSource


class McpServers:
    def __init__(self, config: ToolsConfig) -> None:
        self.sources: list[ServerSource] = []
        if config.servers:
            from graphnest.tools.servers import source

            self.sources = [source.ServerSource(name, server) for name, server in config.servers.items()]

    async def __aenter__(self) -> "McpServers":
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(source.aclose() for source in self.sources))

    async def connect(self) -> None:
        """Try every server at once. One that is down does not stop the start, but a rule for no tool does."""
        mistakes = await asyncio.gather(*(source.connect() for source in self.sources))
        if any(mistakes):
            raise StartupError("\n".join(filter(None, mistakes)))

    async def probe(self) -> dict[str, Health]:
        results = await asyncio.gather(*(source.probe() for source in self.sources))
        return {f"mcp:{source.name}": health for source, health in zip(self.sources, results, strict=True)}
