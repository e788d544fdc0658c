"""What the checkpointer needs from the layer that owns threads and commits them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint

from graphnest.checkpoints.log.thread_log import ThreadLog


class ActiveLog(Protocol):
    """The log of the run that is calling."""

    @property
    def log(self) -> ThreadLog: ...

    async def checkpointed(self, config: RunnableConfig, checkpoint: Checkpoint, tool_calls: bool) -> None:
        """Awaited after a checkpoint is staged, with the config that names it.

        `tool_calls` says that a message list in it newly ends with an AI message that calls tools.
        """

    def written(self) -> None:
        """Called after a task's writes are staged."""


class LogSource(Protocol):
    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The loop on which calls from other threads are carried out, in the caller's context."""

    def active(self, thread_id: str) -> ActiveLog | None:
        """The current run's log, if that run is on this thread."""

    def reading(self, thread_id: str) -> AbstractAsyncContextManager[ThreadLog]:
        """The committed log, which is empty for an unknown thread."""

    def writing(self, thread_id: str) -> AbstractAsyncContextManager[ThreadLog]:
        """Creates the thread if needed. On a clean exit it seals, commits and cleans up."""

    async def delete(self, thread_id: str) -> None: ...

    def thread_ids(self) -> AsyncIterator[str]: ...
