from graphnest.di import module
from graphnest.http.mcp.controller import McpController
from graphnest.http.mcp.methods import McpMethods


@module(providers=[McpMethods], controllers=[McpController])
class McpApiModule:
    """`/mcp`."""
