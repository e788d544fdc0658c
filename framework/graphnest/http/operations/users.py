"""Erasure of a user."""

from pydantic import Field

from graphnest.context import Caller, Owner
from graphnest.di import controller, delete
from graphnest.http.lazy import LazyModel
from graphnest.runs import Threads
from graphnest.telemetry.erasures import Erasures


class Erased(LazyModel):
    threads: int = Field(examples=[3])


@controller()
class UsersController:
    def __init__(self, threads: Threads, usage: Erasures) -> None:
        self._threads, self._usage = threads, usage

    @delete("/users/{user_id:path}", tags=["Operations"])
    async def erase_user(self, user_id: str, caller: Caller) -> Erased:
        """Erase all that the service stores of a user of the caller's tenant: oneself, or anyone for the operator."""
        count = await self._threads.erase_user(caller, user_id)
        await self._usage.add(Owner(caller.tenant_id, user_id))
        return Erased(threads=count)
