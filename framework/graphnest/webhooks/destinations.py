"""Where a webhook may go: to public addresses, and to what the configuration allows."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TYPE_CHECKING

from graphnest.errors import Invalid
from graphnest.webhooks.settings import WebhookSettings, is_host_name

if TYPE_CHECKING:
    from yarl import URL

MAX_URL_CHARACTERS = 2048
_LOOKUP_SECONDS = 2
_NAT64 = IPv6Network("64:ff9b::/96")


class Resolver:
    """The system's name lookup. Override this provider to use another."""

    async def resolve(self, host: str) -> list[str]:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(str(info[4][0]) for info in found))


class Destinations:
    def __init__(self, settings: WebhookSettings, resolver: Resolver) -> None:
        self._resolver = resolver
        self._names = set(filter(is_host_name, settings.webhook_allowed_hosts))
        self._networks = [ip_network(entry) for entry in settings.webhook_allowed_hosts if entry not in self._names]

    async def check(self, text: str) -> None:
        """Refuse early what delivery would refuse. A name that does not resolve now may do so by then."""
        host = self.parse(text).raw_host or ""
        if _literal(host) is None:
            with suppress(OSError):
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    await self.addresses(host)

    def parse(self, text: str) -> "URL":
        """The URL as the HTTP client reads it. An address in it is checked here, since no resolver will see it."""
        url = _url(text)
        if url.user is not None or url.password is not None:
            raise Invalid("A webhook's URL is stored, so it may hold no user name or password. Check its signature.")
        host = url.raw_host or ""
        if (address := _literal(host)) is not None:
            self._require(host, [address])
        elif not is_host_name(host.removesuffix(".")):
            raise Invalid("A webhook's host is a name, or an address in its usual form.")
        return url

    async def addresses(self, host: str) -> list[str]:
        """What the name resolves to now. The connection has to use these very addresses."""
        found = await self._resolver.resolve(host)
        if host.removesuffix(".") not in self._names:
            self._require(host, [ip_address(each) for each in found])
        return found

    def _require(self, host: str, addresses: list[IPv4Address | IPv6Address]) -> None:
        if not all(is_public(each) or any(each in network for network in self._networks) for each in addresses):
            raise Invalid(
                f"The webhook's host `{host}` is a private, loopback or link-local address. "
                "Allow it in `GRAPHNEST_WEBHOOK_ALLOWED_HOSTS`.",
                code="webhook_refused",
            )


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def _url(text: str) -> "URL":
    from yarl import URL

    if len(text) <= MAX_URL_CHARACTERS and text.isprintable():
        with suppress(ValueError):
            url = URL(text)
            if url.scheme in ("http", "https") and (url.raw_host or "").encode("idna") and url.port:
                return url
    raise Invalid(f"A webhook is an `http` or `https` URL of up to {MAX_URL_CHARACTERS} characters.")


def _literal(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
