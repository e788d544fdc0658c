"""The connection pools that all of a service's models share."""

from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

from graphnest.models.endpoint import NO_KEY, Endpoint

if TYPE_CHECKING:
    import httpx2

C = TypeVar("C", bound="httpx2.AsyncClient")
CONNECT_SECONDS = 10
MAX_CONNECTIONS = 2000
KEEP_ALIVE_SECONDS = 4
"""Below the 5 s after which uvicorn, and so most local model servers, close an idle connection."""
_own: ContextVar["Clients | None"] = ContextVar("graphnest_own_connections", default=None)


class Clients:
    """One pool for each HTTP client class. Making one imports and reads certificates, so do it in a worker thread."""

    def __init__(self) -> None:
        self._pools: dict[Hashable, object] = {}
        self._exits = AsyncExitStack()

    def pool(self, kind: Callable[..., C]) -> C:
        import httpx2

        if kind not in self._pools:
            pool = _divertible(kind)(
                limits=httpx2.Limits(max_connections=MAX_CONNECTIONS, keepalive_expiry=KEEP_ALIVE_SECONDS),
                follow_redirects=False,
            )
            self._exits.push_async_callback(pool.aclose)
            self._pools[kind] = pool
        return cast(C, self._pools[kind])

    def sdk_arguments(self, endpoint: Endpoint, kind: Callable[..., C]) -> dict[str, Any]:
        """For a vendor's client: it must neither retry, nor take a key or an address from the environment."""
        return {
            "api_key": endpoint.key or NO_KEY,
            "base_url": endpoint.url,
            "timeout": timeout_of(endpoint),
            "max_retries": 0,
            "default_headers": endpoint.spec.options.get("default_headers"),
            "default_query": endpoint.spec.options.get("default_query"),
            "http_client": self.pool(kind),
        }

    async def aclose(self) -> None:
        await self._exits.aclose()


@asynccontextmanager
async def own_connections() -> AsyncIterator[None]:
    """For a call that the service's event loop is blocked on, together with the shared connections."""
    token = _own.set(clients := Clients())
    try:
        yield
    finally:
        _own.reset(token)
        await clients.aclose()


def is_stalling() -> bool:
    """Whether the service's event loop is blocked until this call ends."""
    return _own.get() is not None


def _divertible(kind: Any) -> Any:
    class Pool(kind):  # type: ignore[misc]
        async def send(self, *args: Any, **options: Any) -> Any:
            own = _own.get()
            return await kind.send(own.pool(kind) if own else self, *args, **options)

    return Pool


def timeout_of(endpoint: Endpoint) -> "httpx2.Timeout":
    import httpx2

    return httpx2.Timeout(endpoint.spec.timeout, connect=min(CONNECT_SECONDS, endpoint.spec.timeout))
