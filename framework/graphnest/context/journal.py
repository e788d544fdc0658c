"""What a node did through the framework, so that it is replayed when the node starts again.

An entry is keyed by task, kind, name, argument digest and occurrence, never by order: concurrent calls that
finish in another order must not swap results.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from hashlib import blake2b
from typing import Any, Protocol

from langchain_core.runnables.config import var_child_runnable_config

from graphnest.context.wire import to_json

_UNSET: Any = object()
call_scope: ContextVar[str] = ContextVar("graphnest_call_scope", default="")
"""The key of the tool call that is running. A replayed call is skipped whole, so it must count its entries apart."""


def digest(value: Any) -> str:
    """A fingerprint of `value`'s JSON form, whatever the order of its keys."""
    return blake2b(to_json(value, sort_keys=True), digest_size=16).hexdigest()


class JournalStore(Protocol):
    def recorded(self, prefix: str) -> Mapping[str, Any]:
        """The stored entries whose keys start with `prefix`."""

    def stage(self, key: str, value: Any) -> None:
        """Encode an entry now, to be stored with the next commit."""


class Entry:
    """One call. If `replayed`, its result is `value` and it must not be made again; otherwise `record` the result."""

    def __init__(self, task: "TaskJournal", kind: str, name: str, arguments: Callable[[], Any]) -> None:
        self.kind, self.name, self.arguments = kind, name, arguments
        self.replayed = False
        self.value: Any = _UNSET
        self._task = task
        self._key = ""
        self.scope = call_scope.get()

    @property
    def key(self) -> str:
        """The same on every attempt of the task, and different for every other call in it."""
        while not self._key:
            entry = self._task.unkeyed.pop(0)
            entry._key = self._task.next_key(entry)
        return self._key

    def record(self, value: Any) -> None:
        """Keep the result as it is now. Recording again replaces it."""
        self.value = value
        self._task.stage(self)

    def record_lazily(self, value: Any) -> None:
        """Keep a result that nobody will change. It costs nothing unless a commit comes before the task ends."""
        self.value = value
        self._task.unstaged.append(self)


class TaskJournal:
    """The entries of one attempt of one task."""

    def __init__(self, store: JournalStore | None, namespace: str, attempt: int) -> None:
        self.namespace, self.attempt = namespace, attempt
        self.unkeyed: list[Entry] = []
        self.unstaged: list[Entry] = []
        self._store = store
        self._prefix = namespace + "\n"
        self._seen: Counter[str] = Counter()
        recorded = store.recorded(self._prefix) if store else {}
        self._recorded = {key.removeprefix(self._prefix): value for key, value in recorded.items()}

    def entry(self, kind: str, name: str, arguments: Callable[[], Any], *, redo_on_retry: bool = False) -> Entry:
        entry = Entry(self, kind, name, arguments)
        self.unkeyed.append(entry)
        if self._recorded and entry.key in self._recorded:
            value = self._recorded.pop(entry.key)
            if not (redo_on_retry and self.attempt > 1):
                entry.replayed, entry.value = True, value
        return entry

    def unreplayed(self, kind: str) -> list[Any]:
        """The recorded results of this kind that the task has not asked for again."""
        return [value for key, value in self._recorded.items() if key.startswith(kind + "\n")]

    def next_key(self, entry: Entry) -> str:
        call = f"{entry.kind}\n{entry.name}\n{digest(entry.arguments())}{entry.scope}"
        self._seen[call] += 1
        return f"{call}\n{self._seen[call]}"

    def stage(self, entry: Entry) -> None:
        if self._store:
            self._store.stage(self._prefix + entry.key, entry.value)


class Journal:
    """The entries of a run's unfinished tasks. With no store, as in a button's handler, nothing is replayed."""

    def __init__(self, store: JournalStore | None = None) -> None:
        self._store = store
        self._tasks: dict[str, TaskJournal] = {}

    def entry(self, kind: str, name: str, arguments: Callable[[], Any], *, redo_on_retry: bool = False) -> Entry:
        """Open the entry for a call by the current task.

        `arguments` gives what identifies the call, and is only called when the key is needed. `redo_on_retry` makes
        the call again when the node's own `RetryPolicy` restarts it, since its result may be what failed the node.
        """
        return self.task().entry(kind, name, arguments, redo_on_retry=redo_on_retry)

    def task(self) -> TaskJournal:
        """The journal of the task that is running."""
        configurable = (var_child_runnable_config.get() or {}).get("configurable", {})
        namespace = configurable.get("checkpoint_ns", "")
        info = getattr(configurable.get("__pregel_runtime"), "execution_info", None)
        attempt = info.node_attempt if info else 1
        task = self._tasks.get(namespace)
        if task is None or task.attempt != attempt:
            task = self._tasks[namespace] = TaskJournal(self._store, namespace, attempt)
        return task

    def flush(self) -> None:
        """Stage what was recorded lazily."""
        for task in list(self._tasks.values()):
            while task.unstaged:
                task.stage(task.unstaged.pop())

    def step_ended(self, namespace: str) -> None:
        """Forget the tasks of the graph at `namespace`: a checkpoint holds their results."""
        prefix = namespace and namespace + "|"
        for key in [key for key in self._tasks if key and key.startswith(prefix)]:
            del self._tasks[key]
