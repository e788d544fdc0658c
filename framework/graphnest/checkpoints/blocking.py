"""A saver's sync methods, carried out by its async ones on the event loop."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping, Sequence
from contextvars import copy_context
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)

from graphnest.checkpoints.serializer import Serializer
from graphnest.checkpoints.source import LogSource
from graphnest.checkpoints.unaided import TASK_ID, holds, notice_holder, would_block

T = TypeVar("T")
_CONTEXT = "__graphnest_context"


class BlockingSaver(BaseCheckpointSaver[int]):
    """For worker threads, such as that of a sync node which invokes a subgraph."""

    def __init__(self, source: LogSource) -> None:
        self._source, self._serializer = source, Serializer()
        super().__init__(serde=self._serializer)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        self._remember_caller(config)
        return self._wait_for(config, self.aget_tuple(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        self._remember_caller(config)
        return iter(self._wait_for(config, _gather(self.alist(config, filter=filter, before=before, limit=limit))))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._as_caller(config, self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._as_caller(config, self.aput_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._wait_for(config, self.aget_delta_channel_history(config=config, channels=channels))

    def delete_thread(self, thread_id: str) -> None:
        self._wait(self.adelete_thread(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._wait(self.adelete_for_runs(run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._wait(self.acopy_thread(source_thread_id, target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self._wait(self.aprune(thread_ids, strategy=strategy))

    def _remember_caller(self, config: RunnableConfig | None) -> None:
        """LangGraph saves parallel sync tasks' writes from callbacks that have no context, and so no current run.

        A subgraph starts with a read, and hands that read's config to every later call. So the context rides in it.
        """
        if config and TASK_ID in config.get("configurable", {}):
            notice_holder(self._source.loop, config["configurable"][TASK_ID])
            config["configurable"][_CONTEXT] = copy_context()

    def _as_caller(self, config: RunnableConfig, call: Coroutine[Any, Any, T]) -> T:
        context = config["configurable"].get(_CONTEXT)
        return context.copy().run(self._wait_for, config, call) if context else self._wait_for(config, call)

    def _wait_for(self, config: RunnableConfig | None, call: Coroutine[Any, Any, T]) -> T:
        """Carries out a call about the thread that `config` names."""
        if config and _CONTEXT in config.get("configurable", {}) and holds(self._source.loop):
            call.close()
            raise would_block()
        return self._wait(call)

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        loop = self._source.loop
        if asyncio._get_running_loop() is loop:
            call.close()
            raise would_block()
        return asyncio.run_coroutine_threadsafe(call, loop).result()


async def _gather(items: AsyncIterator[T]) -> Sequence[T]:
    return [item async for item in items]
