"""An MCP server over streamable HTTP, with one tool."""

from typing import Any

from benchmarks.upstream import script
from benchmarks.upstream.connection import Connection

_TOOL = {
    "name": script.TOOL,
    "description": "Look up a passage by its key.",
    "inputSchema": {"type": "object", "properties": {"key": {"type": "integer"}}, "required": ["key"]},
}
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
"""What a server made with the official SDK says by default."""


def serve_rpc(request: dict[str, Any], connection: Connection) -> None:
    if "id" not in request:
        connection.send(status=b"202 Accepted")
    elif (result := _result(request["method"], request.get("params", {}))) is None:
        connection.send({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "No such method"}})
    else:
        connection.send({"jsonrpc": "2.0", "id": request["id"], "result": {"resultType": "complete", **result}})


def _result(method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    match method:
        case "tools/call":
            return {"content": [{"type": "text", "text": script.tool_result(params["arguments"]["key"])}]}
        case "tools/list":
            return {"tools": [_TOOL], **_UNCACHED}
        case "server/discover":
            return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **_UNCACHED}
        case "initialize":
            server = {"name": "passages", "version": "1"}
            return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": server}
        case "ping":
            return {}
    return None
