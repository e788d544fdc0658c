"""How talking to a server fails. The kinds differ in whether the request may have been carried out."""

from graphnest.errors import UpstreamError


class ServerFailure(UpstreamError):
    """`reason` finishes the sentence that starts with the server's name."""

    def __init__(self, server: str, reason: str) -> None:
        super().__init__(f"The MCP server `{server}` {reason}.")
        self.reason = reason


class Unreachable(ServerFailure):
    """Nothing was sent."""


class SessionLost(ServerFailure):
    """The server turned the request away because it no longer knows the session."""


class ConnectionLost(ServerFailure):
    """The request was sent, and no answer came."""


class Refused(ServerFailure):
    """The server is up, and does not accept the credentials."""
