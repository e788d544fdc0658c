"""Erasure of a user."""

from pydantic import BaseModel

from graphnest.context import Caller
from graphnest.di import controller, delete
from graphnest.runs import Threads


class Erased(BaseModel):
    threads: int


@controller()
class UsersController:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    @delete("/users/{user_id:path}", tags=["Operations"])
    async def erase_user(self, user_id: str, caller: Caller) -> Erased:
        """Erase all that the service stores of a user of the caller's tenant: oneself, or anyone for the operator."""
        return Erased(threads=await self._threads.erase_user(caller, user_id))
