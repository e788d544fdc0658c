"""A scripted OpenAI, Anthropic and rerank server on loopback.

    with ModelServer() as server:
        server.write_catalog("config")                       # config/models.yaml, with this server as the default
        server.script("Hello.", Reply(tool_calls=[call("refund", amount=5)]), HttpError(429))
        server.respond = lambda request: f"You said {request.last_user_text}"    # once the script has run out
        ...
        assert server.requests[0].body["model"] == "scripted"

With nothing scripted, it echoes the last user message.
"""

from tests.support.model_server.replies import Gate, HttpError, Raw, Reply, Request, ToolCall, call
from tests.support.model_server.server import ModelServer

__all__ = ["Gate", "HttpError", "ModelServer", "Raw", "Reply", "Request", "ToolCall", "call"]
