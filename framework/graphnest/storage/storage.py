"""The storage port: one service's view of one database."""

from collections.abc import Iterable
from typing import Any, Self

from graphnest.context import Owner
from graphnest.errors import StartupError
from graphnest.storage import keys
from graphnest.storage.binding import Binding
from graphnest.storage.collection import Collection, T
from graphnest.storage.driver import FORMAT_VERSION, Span
from graphnest.storage.table import Table
from graphnest.storage.urls import driver_for


class Storage:
    """An async context manager, used only on the event loop that entered it."""

    def __init__(self, url: str, service: str, *, small: bool = False) -> None:
        if not service:
            raise StartupError("Storage needs the name of the service whose records it holds.")
        self._url = url
        self._service = service
        self._driver = driver_for(url, small=small)
        self._bindings: dict[str, Binding[Any]] = {}

    @classmethod
    def open(cls, url: str, service: str) -> Self:
        """For use without the injector: `async with Storage.open(url, "support") as storage`."""
        return cls(url, service)

    def in_thread(self) -> "Storage":
        """Return a twin with few connections, for another thread to enter on its own event loop."""
        return Storage(self._url, self._service, small=True)

    async def __aenter__(self) -> Self:
        try:
            _check_format(await self._driver.open())
        except BaseException:
            await self._driver.close()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._driver.close()

    async def check_health(self) -> None:
        """Raise `Unavailable` unless the database answers."""
        await self._driver.ping()

    def table(self, collection: Collection[T]) -> Table[T]:
        """Declare `collection`, which puts it within reach of erasure. It is created before its first use."""
        if collection.name not in self._bindings:
            self._bindings[collection.name] = Binding(collection, self._service, self._driver)
        binding = self._bindings[collection.name]
        if binding.collection is not collection:
            raise StartupError(f"Two collections are named `{collection.name}`. Rename one, or share the constant.")
        return Table(binding)

    @staticmethod
    def locator(owner: Owner, partition: str) -> str:
        """Return the 8 hex characters that decide which shard holds the partition."""
        return keys.locator(owner, partition)

    async def erase(self, owner: Owner, partition: str, *, keep: Iterable[Collection[Any]] = ()) -> None:
        """Erase a thread's partition from every threaded collection but those in `keep`. It is safe to repeat."""
        threaded = [binding for binding in self._except(keep) if binding.collection.erased_with_thread]
        await self._erase(threaded, (*owner, partition), keys.locator(owner, partition))

    async def erase_owner(self, owner: Owner, *, keep: Iterable[Collection[Any]] = ()) -> None:
        """Erase the owner's records from every collection, shared ones too, but those in `keep`."""
        await self._erase(self._except(keep), owner, None)

    def _except(self, keep: Iterable[Collection[Any]]) -> list[Binding[Any]]:
        kept = {collection.name for collection in keep}
        return [binding for name, binding in self._bindings.items() if name not in kept]

    async def _erase(self, bindings: list[Binding[Any]], parts: tuple[str, ...], locator: str | None) -> None:
        spans = [Span(each.name, *keys.bounds(keys.prefix(each.service, *parts)), locator) for each in bindings]
        await self._driver.remove(spans)
        await self._driver.scrub()


def _check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise StartupError(
            f"The database has format {version}, and this graphnest reads up to {FORMAT_VERSION}. Upgrade graphnest."
        )
