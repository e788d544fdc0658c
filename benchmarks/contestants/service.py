"""What a workload can do with a contestant."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from benchmarks.load.thread import Client, Route


class Service(Protocol):
    def client(self, route: Route) -> AbstractAsyncContextManager[Client]:
        """A client of this route, or of the contestant's nearest one."""

    def cpu_seconds(self) -> dict[str, float]:
        """The CPU used so far, by part: `server`, and `database` and `load` where they are apart from it."""


@runtime_checkable
class Hosted(Service, Protocol):
    """A service with a process and a database of its own."""

    @property
    def pid(self) -> int: ...

    def restart(self) -> float:
        """Start again on the same data, and give the seconds from the start of the process to ready."""

    def resident_bytes(self) -> int: ...

    def stored_bytes(self) -> int: ...
