"""One server's URL, and the connections to it."""

from collections.abc import Mapping
from functools import cached_property

import aiohttp
from yarl import URL

from graphnest.tools.servers.failures import Refused, Unreachable

# Below the five seconds after which uvicorn and Node close an idle connection, so that no request races with that.
KEEPALIVE_SECONDS = 4
MAX_CONNECTIONS = 1024


class Endpoint:
    """Every session shares the connections, so they carry nothing of a caller: no default headers and no cookies."""

    def __init__(self, server: str, url: URL, connect_timeout: float) -> None:
        self.server = server
        self._url = url
        self._timeout = aiohttp.ClientTimeout(sock_connect=connect_timeout)

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(limit=MAX_CONNECTIONS, keepalive_timeout=KEEPALIVE_SECONDS)
        return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=self._timeout)

    async def send(self, method: str, headers: Mapping[str, str], body: bytes | None = None) -> aiohttp.ClientResponse:
        """The response, which the caller releases. Only a redirect that adds or drops a final slash is followed."""
        url = self._url
        response = await self._request(method, url, headers, body)
        if response.status in (307, 308):
            target = url.join(URL(response.headers.get("location", "")))
            if (target.origin(), target.path.rstrip("/")) == (url.origin(), url.path.rstrip("/")):
                response.release()
                self._url = url.with_path(target.path, keep_query=True)
                response = await self._request(method, self._url, headers, body)
        if response.status in (401, 403):
            response.release()
            raise Refused(self.server, f"refused access (HTTP {response.status})")
        return response

    async def aclose(self) -> None:
        if "_http" in self.__dict__:
            await self._http.close()

    async def _request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        try:
            return await self._http.request(method, url, data=body, headers=headers, allow_redirects=False)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(self.server, f"cannot be reached ({type(error).__name__})") from None
