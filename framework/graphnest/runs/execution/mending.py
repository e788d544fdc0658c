"""Changes that make a thread's state fit for its next run."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig

from graphnest.checkpoints import ThreadLog
from graphnest.errors import Conflict, GraphnestError
from graphnest.graphs import Graph, Version
from graphnest.runs import conversation
from graphnest.runs.execution.progress import RESULT

_PLUMBING = ("__", "branch:", "join:")


async def mend(
    graph: Graph,
    log: ThreadLog,
    config: RunnableConfig,
    *,
    coming: Iterable[Any] = (),
    unfinished: Mapping[str, str] | None = None,
) -> tuple[list[Any], bool]:
    """Give each tool call a result, and add the text of `unfinished` answers. Return the messages, and if they changed.

    Calls that a message in `coming` answers are left open.
    """
    if not graph.has_messages or (saved := await graph.saver.aget_tuple(config)) is None:
        return [], False
    messages = graph.messages((await graph.pregel.aget_state(saved.config)).values)
    ids = {getattr(message, "id", None) for message in messages}
    partials = [conversation.partial(key, text) for key, text in (unfinished or {}).items() if key not in ids]
    if not partials and not conversation.has_open_calls(messages):
        return messages, False
    known = dict(log.values(RESULT)) | _results(value for _, name, value in saved.pending_writes or ())
    mended = conversation.repaired(messages, known, set(_results(coming))) + partials
    if len(mended) == len(messages):
        return messages, False
    await graph.overwrite(saved.config, {"messages": mended})
    return mended, True


async def migrate(source: Graph, label: str, target: Version, graph: Graph, config: RunnableConfig) -> None:
    """Replace the state, which version `label` wrote and `source` reads, by what `target` makes of it."""
    if not target.builder.overrides("migrate_state"):
        raise Conflict(f"Version {target.label} has no `migrate_state` for a thread of {label}.", code="no_migration")
    if (saved := await graph.saver.aget_tuple(config)) is None:
        return
    stored = {k: v for k, v in saved.checkpoint["channel_values"].items() if not k.startswith(_PLUMBING)}
    state = await target.builder.migrate_state(label, stored | (await source.pregel.aget_state(saved.config)).values)
    if not isinstance(state, Mapping):
        raise GraphnestError(f"`migrate_state` of version {target.label} must return the new state as a dict.")
    if unknown := sorted(state.keys() - graph.pregel.channels.keys()):
        raise GraphnestError(f"`migrate_state` returned `{unknown[0]}`, which is not in the state of {target.label}.")
    await graph.start_over(saved.config, saved.metadata.get("step", -1), state)


def _results(values: Iterable[Any]) -> dict[str, ToolMessage]:
    messages = (item for value in values for item in (value if isinstance(value, list) else (value,)))
    return {message.tool_call_id: message for message in messages if isinstance(message, ToolMessage)}
