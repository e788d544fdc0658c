"""JSON-RPC requests, and the protocol version that each one speaks."""

from collections.abc import Mapping
from typing import Any, Literal

from fastapi import Request
from pydantic import ConfigDict, StrictInt, StrictStr, ValidationError

from graphnest.errors import GraphnestError, Invalid
from graphnest.http.examples import SERVICE
from graphnest.http.lazy import LazyModel

HANDSHAKE_VERSIONS = ("2025-03-26", "2025-06-18", "2025-11-25")
"""They begin with `initialize`. A stateless server need not remember that they did."""
ENVELOPE_VERSIONS = ("2026-07-28",)
"""Each request names its version in `_meta`, and repeats its method and name in headers."""
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602
SERVER_ERROR, HEADER_MISMATCH, UNSUPPORTED_VERSION = -32603, -32020, -32022
_VERSION_KEY, _VERSION_HEADER = "io.modelcontextprotocol/protocolVersion", "mcp-protocol-version"
_SPOKEN = {"2024-11-05", *HANDSHAKE_VERSIONS, *ENVELOPE_VERSIONS}


class RpcError(GraphnestError):
    code = "bad_request"

    def __init__(self, number: int, message: str, status: int = 400, **data: Any) -> None:
        super().__init__(message, **data)
        self.number, self.status = number, status


class RpcRequest(LazyModel):
    """One with no `id` is a notification, and one with no `method` a response. Neither gets an answer."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
                {
                    "jsonrpc": "2.0",
                    "id": 2,
                    "method": "tools/call",
                    "params": {"name": SERVICE, "arguments": {"message": "Hello"}},
                },
            ]
        }
    )

    jsonrpc: Literal["2.0"]
    id: StrictInt | StrictStr | None = None
    method: str | None = None
    params: dict[str, Any] | None = None

    def param(self, name: str) -> Any:
        return (self.params or {}).get(name)

    def meta(self, name: str) -> Any:
        return meta.get(name) if isinstance(meta := self.param("_meta"), dict) else None

    @property
    def has_envelope(self) -> bool:
        return self.meta(_VERSION_KEY) is not None

    def check_headers(self, headers: Mapping[str, str]) -> None:
        """A gateway may route or authorize by the headers, so they must say what the body does."""
        version = headers.get(_VERSION_HEADER)
        if self.has_envelope or version in ENVELOPE_VERSIONS:
            wanted = {_VERSION_HEADER: self.meta(_VERSION_KEY), "mcp-method": self.method}
            wanted |= {"mcp-name": self.param("name")} if self.method == "tools/call" else {}
            if wrong := [name for name, value in wanted.items() if headers.get(name) != value]:
                raise RpcError(HEADER_MISMATCH, f"The header `{wrong[0]}` does not match the request's body.")
        if version and version not in _SPOKEN:
            supported, message = [*HANDSHAKE_VERSIONS, *ENVELOPE_VERSIONS], "This protocol version is not supported."
            raise RpcError(UNSUPPORTED_VERSION, message, supported=supported, requested=version[:80])


async def parse(request: Request) -> RpcRequest:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise RpcError(INVALID_REQUEST, "Send the body as `Content-Type: application/json`.", 415)
    try:
        return RpcRequest.model_validate(await request.json())
    except Invalid as error:
        raise RpcError(PARSE_ERROR, error.message) from None
    except ValidationError:
        raise RpcError(INVALID_REQUEST, "The body must be one JSON-RPC 2.0 message; batches are not taken.") from None
    except ValueError:
        raise RpcError(PARSE_ERROR, "The body is not JSON.") from None
