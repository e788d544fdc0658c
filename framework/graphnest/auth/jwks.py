"""An identity provider's public keys, kept fresh without making requests wait."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp
import orjson
from jwt import PyJWK, PyJWTError

from graphnest.errors import Unauthenticated, Unavailable

FETCH_SECONDS = 5.0
PAUSE_SECONDS = 5.0
MAX_STALE_SECONDS = 24 * 3600
MAX_DOCUMENT_BYTES = 1024 * 1024
_KEY_TYPES = {"RS": "RSA", "PS": "RSA", "ES": "EC", "Ed": "OKP"}

logger = logging.getLogger(__name__)


class _SigningKey(NamedTuple):
    jwk: PyJWK
    only_algorithm: str | None

    def fits(self, key_id: str | None, algorithm: str) -> bool:
        usable = self.only_algorithm in (None, algorithm) and self.jwk.key_type == _KEY_TYPES[algorithm[:2]]
        return usable and key_id in (None, self.jwk.key_id)


class KeySet:
    """Only a token whose key is unknown waits for a fetch, and all such tokens share one, with a pause between fetches.

    While the provider is down, the keys from the last good fetch serve for up to a day.
    """

    def __init__(self, url: str, refresh_seconds: float) -> None:
        self._url = url
        self._refresh_seconds = refresh_seconds
        self._keys: list[_SigningKey] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetch: asyncio.Task[None] | None = None

    async def key(self, key_id: str | None, algorithm: str) -> Any:
        key = self._find(key_id, algorithm)
        if key is None or time.monotonic() - self._fetched_at > self._refresh_seconds:
            self._start_fetch()
        if key is None and self._fetch is not None:
            await asyncio.shield(self._fetch)
            key = self._find(key_id, algorithm)
        if key is not None:
            return key
        if self._fetched_at < self._tried_at:
            raise Unavailable("The identity provider's signing keys could not be fetched.", retry_after=PAUSE_SECONDS)
        raise Unauthenticated("The token is not signed with one of the identity provider's keys.")

    def _find(self, key_id: str | None, algorithm: str) -> Any:
        if time.monotonic() - self._fetched_at > MAX_STALE_SECONDS:
            return None
        return next((key.jwk.key for key in self._keys if key.fits(key_id, algorithm)), None)

    def _start_fetch(self) -> None:
        if self._fetch is None and time.monotonic() - self._tried_at > min(PAUSE_SECONDS, self._refresh_seconds):
            self._fetch = asyncio.create_task(self._refresh(), name="graphnest-jwks")

    async def _refresh(self) -> None:
        try:
            self._keys = list(_signing_keys(await self._download()))
            self._fetched_at = self._tried_at = time.monotonic()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            self._tried_at = time.monotonic()
            # aiohttp's messages repeat the URL, which may hold a credential.
            reason = type(error).__name__ if isinstance(error, aiohttp.ClientError | TimeoutError) else error
            logger.warning("GRAPHNEST_JWKS_URL could not be read: %s", reason)
        finally:
            self._fetch = None

    async def _download(self) -> bytearray:
        body = bytearray()
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=FETCH_SECONDS)) as session,
            session.get(self._url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise ValueError(f"it answered {response.status}")
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_DOCUMENT_BYTES:
                    raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES} bytes")
        return body


def _signing_keys(body: bytearray) -> Iterator[_SigningKey]:
    """The public signing keys of a key set. One that cannot be read does not spoil the others."""
    document = orjson.loads(body)
    entries = document.get("keys") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise ValueError("it has no list of `keys`")
    for entry in entries:
        if isinstance(entry, dict) and entry.get("use", "sig") == "sig":
            with suppress(PyJWTError, ValueError, TypeError, KeyError):
                yield _SigningKey(PyJWK(entry), entry.get("alg"))
