"""What a run stores while it is going, and when."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextvars import Context
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint
from langgraph.runtime import RunControl
from msgspec.structs import replace

from graphnest.checkpoints import Head
from graphnest.context import RunContext, to_json
from graphnest.errors import GraphnestError
from graphnest.runs.execution.claim import Claim, Update
from graphnest.runs.saving.pen import Pen
from graphnest.runs.state import records
from graphnest.runs.state.run import Run
from graphnest.runs.state.thread import Thread

logger = logging.getLogger(__name__)
WRITE_BEHIND_SECONDS = 1.0
JOURNAL, RESULT = "journal", "result"


class Progress(Pen):
    """Steps are staged without waiting, and committed before a tool runs, on request, or after a moment.

    `run` and `version` are what the next commit stores.
    """

    context: RunContext

    def __init__(self, claim: Claim, thread: Thread) -> None:
        super().__init__(claim.log)
        self.run, self.version = thread.queue[0], thread.version
        self.control = RunControl()
        self.checkpoint_id: str | None = None
        self._claim = claim
        self._replays = thread.pause is not None or thread.mark is None or self.run.attempts > 1
        self._journaled: set[str] = set()
        self._places: dict[str, str] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._flights: set[asyncio.Task[Thread | None]] = set()
        self._traced = 0
        self._outputs = b"{}"

    async def checkpointed(self, config: RunnableConfig, checkpoint: Checkpoint, tool_calls: bool) -> None:
        namespace = config["configurable"].get("checkpoint_ns", "")
        self.context.journal.step_ended(namespace)
        if not namespace:
            self.checkpoint_id = checkpoint["id"]
            self.context.tokens.settle()
        if tool_calls or self.run.commit_every_step:
            await self.commit()
        else:
            self.written()

    def written(self) -> None:
        if self._timer is None and self.open:
            # A cancelled timer stays in asyncio's queue with its context, so that must not be the run's.
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(WRITE_BEHIND_SECONDS, self._start_commit, context=Context())

    def entering(self, config: RunnableConfig) -> None:
        namespace, metadata = config["configurable"].get("checkpoint_ns"), config.get("metadata", {})
        if namespace and (task := metadata.get("langgraph_checkpoint_ns")):  # A mere read of the state has no task.
            step = (metadata.get("langgraph_step"), metadata.get("langgraph_path"), namespace.removeprefix(task))
            self._places.setdefault(namespace, f"{self.place(task.rpartition('|')[0])}{step}")

    def place(self, namespace: str) -> str:
        """A name for a subgraph's call that, unlike its task id, survives the loss of uncommitted checkpoints."""
        return self._places.get(namespace, namespace)

    def screened(self, writes: Sequence[tuple[str, Any]]) -> Sequence[tuple[str, Any]]:
        secrets = self.context.secrets
        if not secrets:
            return writes
        return [(name, secrets.scrub(repr(value)) if name == "__error__" else value) for name, value in writes]

    def recorded(self, prefix: str) -> Mapping[str, Any]:
        return dict(self.log.values(JOURNAL, prefix)) if self._replays or prefix in self._journaled else {}

    def stage(self, key: str, value: Any) -> None:
        self.log.put_value(JOURNAL, key, value)
        self._journaled.add(key[: key.index("\n") + 1])
        self.written()

    def keep_result(self, result: ToolMessage) -> None:
        """Keep a tool's result, in case its step never ends. One that cannot be stored fails that step anyway."""
        try:
            self.log.put_value(RESULT, result.tool_call_id, result)
        except GraphnestError:
            return
        self.written()

    async def commit(self) -> None:
        log = self.log
        self.context.journal.flush()
        if log.dirty or self._claim.committing:
            # A cancelled node must not leave a commit half done.
            await asyncio.shield(self._start_commit())
            self.check_open()  # A run that was stopped meanwhile has committed nothing.

    def close(self) -> None:
        super().close()
        if self._timer:
            self._timer.cancel()

    async def restore(self) -> None:
        """Take over what earlier attempts committed."""
        self.context.outputs = await records.outputs(self.log, self.run)
        self._outputs = to_json(self.context.outputs)

    def snapshot(self) -> Run:
        """Stage the timeline and outputs so far, and return the run that refers to them."""
        context, log, run = self.context, self._claim.log, self.run
        if items := context.timeline[self._traced :]:
            run, self._traced = records.put_trace(log, run, items), self._traced + len(items)
        if context.outputs and (outputs := to_json(context.outputs)) != self._outputs:
            run, self._outputs = records.put_outputs(log, run, outputs), outputs
        self.run = replace(run, usage=context.usage if context.usage.models else None, commits=run.commits + 1)
        return self.run

    def update(self) -> Update:
        """The change to the thread that commits the progress so far. Flags that others set on the run are kept."""
        run, version = self.snapshot(), self.version

        def apply(thread: Thread, head: Head) -> Thread:
            stored = thread.queue[0]
            mine = replace(run, cancel=stored.cancel, streaming=stored.streaming)
            return thread.with_run(mine, head=head, version=version)

        return apply

    def _start_commit(self) -> asyncio.Task[Thread | None]:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        task = asyncio.create_task(self._claim.commit(self._prepare))
        self._flights.add(task)
        task.add_done_callback(self._landed)
        return task

    def _prepare(self) -> Update | None:
        if not self.open:
            return None
        self.context.journal.flush()
        return self.update() if self._claim.log.dirty else None

    def _landed(self, task: asyncio.Task[Thread | None]) -> None:
        self._flights.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.warning("A step of run %s was not committed: %s", self.run.id, error)
