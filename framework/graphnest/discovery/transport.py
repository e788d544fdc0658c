"""One call to a live replica of another service, as a stateless MCP request."""

import asyncio
import json
import random
from functools import cached_property
from typing import TYPE_CHECKING, Any

from opentelemetry import propagate

from graphnest.context import RunContext, to_json
from graphnest.discovery.answer import Answer
from graphnest.discovery.capability import Capability
from graphnest.discovery.directory import Directory
from graphnest.discovery.hops import Hops
from graphnest.errors import UpstreamError
from graphnest.tools import IDEMPOTENCY_KEY, Invocation

if TYPE_CHECKING:
    import aiohttp

_VERSION = "2025-11-25"
_CONNECT_SECONDS = 3
_KEEPALIVE_SECONDS = 4
"""Below uvicorn's default idle limit, for a service that runs under a server of its own."""
_PAUSES = (0, 0, 0.1, 0.4, 1, 2)
"""Before each attempt."""


class _TryAnother(Exception):
    """This replica did not answer."""


class Transport:
    """Trying again is safe: a call either is idempotent or runs on the thread that its key names."""

    def __init__(self, directory: Directory, hops: Hops) -> None:
        self._directory, self._hops = directory, hops

    async def on_stop(self) -> None:
        if "_http" in self.__dict__:
            await self._http.close()

    async def call(self, run: RunContext, capability: Capability, call: Invocation) -> Answer:
        service, failed, reason = call.spec.agent_id, list[str](), "it has no live replica"
        params = {"name": capability.name, "arguments": call.arguments, "_meta": {IDEMPOTENCY_KEY: call.key}}
        body = to_json({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        for pause in _PAUSES:
            if pause:
                await asyncio.sleep(pause)
                await self._directory.refresh()
            if url := self._pick(service, capability.name, failed):
                try:
                    token = await self._hops.sign(run, service, capability.name, call.arguments, call.key)
                    return await self._post(service, url, token, body)
                except _TryAnother as error:
                    failed, reason = [*failed, url], str(error)
        unknown = "" if capability.idempotent else " The call may have taken effect."
        raise UpstreamError(f"The service `{service}` did not answer: {reason.rstrip('.')}.{unknown}")

    def _pick(self, service: str, name: str, failed: list[str]) -> str | None:
        urls = found.urls.get(name, []) if (found := self._directory.services.get(service)) else []
        return min(urls, key=lambda url: (failed.count(url), random.random()), default=None)

    async def _post(self, service: str, url: str, token: str, body: bytes) -> Answer:
        import aiohttp

        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        headers |= {"accept": "application/json, text/event-stream", "mcp-protocol-version": _VERSION}
        propagate.inject(headers)
        try:
            async with self._http.post(f"{url}/mcp", data=body, headers=headers, allow_redirects=False) as response:
                message: Any = json.loads(await response.read())
            if "result" in message:
                return Answer.from_mcp(message["result"])
            refusal = str(message["error"]["message"])
        except (aiohttp.ClientError, ValueError, LookupError, TypeError) as error:
            raise _TryAnother(type(error).__name__) from None
        # A 401 comes from another service, which now has the address of a dead replica.
        if response.status in (401, 503):
            raise _TryAnother(refusal)
        raise UpstreamError(f"The service `{service}` refused the call. {refusal}")

    @cached_property
    def _http(self) -> "aiohttp.ClientSession":
        """All callers share the connections, so there are no cookies. Each run's own limits bound their number."""
        import aiohttp

        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        )
