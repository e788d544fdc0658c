"""Between LangGraph's checkpoints and a log's records."""

from collections.abc import Collection, Sequence
from typing import Any, Final

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, get_checkpoint_metadata

from graphnest.checkpoints.codec.trees import pack, unpack
from graphnest.checkpoints.log.frames import Saved
from graphnest.checkpoints.log.thread_log import ThreadLog
from graphnest.checkpoints.serializer import Serializer
from graphnest.checkpoints.tool_calls import awaited_calls

# LangGraph fills these with plain data only, so they skip the codec.
_PLAIN: Final = ("v", "ts", "channel_versions", "versions_seen", "updated_channels")
_OWN: Final = frozenset({*_PLAIN, "id", "channel_values"})
_WRITTEN: Final = "\x00"  # starts the keys of `log.tool_calls` that hold what tasks wrote since a checkpoint


def config_of(thread_id: str, ns: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}


def stage_checkpoint(
    log: ThreadLog,
    serializer: Serializer,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    as_loaded: Collection[str] = (),
) -> bool:
    """Returns whether a message list in the checkpoint newly ends with tool calls."""
    given, channels = config["configurable"], checkpoint["channel_values"]
    ns = given.get("checkpoint_ns", "")
    packed = serializer.dumps(get_checkpoint_metadata(config, metadata), "the metadata")
    saved = Saved(ns, checkpoint["id"], given.get("checkpoint_id"), {}, packed, _rest(serializer, checkpoint), 0)
    log.staging.checkpoint(saved, channels, as_loaded)
    # A delta channel has no value in most checkpoints, so its writes count too.
    calls = awaited_calls(channels.values()).union(log.tool_calls.pop(_WRITTEN + ns, ()))
    before = log.tool_calls.pop(ns, ())
    if calls:
        log.tool_calls[ns] = calls
    return bool(calls.difference(before))


def stage_writes(
    log: ThreadLog, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: tuple[str, str]
) -> None:
    ns = config["configurable"].get("checkpoint_ns", "")
    log.staging.writes(ns, config["configurable"]["checkpoint_id"], task, writes)
    if calls := awaited_calls([value for _, value in writes]):
        log.tool_calls.setdefault(_WRITTEN + ns, set()).update(calls)


def restore_checkpoint(serializer: Serializer, saved: Saved, channels: dict[str, Any]) -> Any:
    plain, others = unpack(saved.rest)
    checkpoint = plain | {"id": saved.id, "channel_values": channels}
    return checkpoint | serializer.loads(others, "the checkpoint") if others else checkpoint


def _rest(serializer: Serializer, checkpoint: Any) -> bytes:
    others = {key: checkpoint[key] for key in checkpoint.keys() - _OWN}
    plain = {key: checkpoint[key] for key in _PLAIN if key in checkpoint}
    return pack((plain, serializer.dumps(others, "the checkpoint") if others else None))
