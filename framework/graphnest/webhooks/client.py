"""An HTTP client that connects only to the addresses that were checked. It is imported at the first delivery."""

import socket
from urllib.parse import urljoin

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from graphnest.webhooks.destinations import Destinations

MAX_REDIRECTS = 3
_KEEP_THE_METHOD = (307, 308)


class _CheckedResolver(AbstractResolver):
    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if not (found := await self._destinations.addresses(host)):
            raise OSError("The name has no address.")
        return [
            ResolveResult(hostname=host, host=each, port=port, family=_family(each), proto=0, flags=0) for each in found
        ]

    async def close(self) -> None:
        """It holds nothing open."""


class Client:
    """It uses no proxy, keeps no cookie, and never reads an answer's body."""

    def __init__(self, destinations: Destinations, *, follow_redirects: bool) -> None:
        self._destinations = destinations
        self._redirects = MAX_REDIRECTS if follow_redirects else 0
        connector = aiohttp.TCPConnector(resolver=_CheckedResolver(destinations), use_dns_cache=False)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def post(self, url: str, body: bytes, headers: dict[str, str]) -> tuple[int, str]:
        """The answer's status and `Retry-After`. A failure to get one is an `OSError`, which never holds the URL."""
        for _ in range(self._redirects + 1):
            target = self._destinations.parse(url)
            try:
                async with self._session.post(target, data=body, headers=headers, allow_redirects=False) as answer:
                    if answer.status not in _KEEP_THE_METHOD or "Location" not in answer.headers:
                        break
                    url = urljoin(url, answer.headers["Location"])
            except (aiohttp.ClientError, ValueError) as error:
                raise OSError(type(error).__name__) from None
        return answer.status, answer.headers.get("Retry-After", "")

    async def close(self) -> None:
        await self._session.close()


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET
