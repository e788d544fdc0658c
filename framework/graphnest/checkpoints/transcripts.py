"""`TranscriptChannel`, stored as the list that it stands for.

A log already stores each message once and each list as an edit, which is all that a transcript is for. LangGraph
treats a channel that it loads from a list like `add_messages`, so only the run that starts it sends transcript writes.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.types import _TranscriptWrite

from graphnest.checkpoints.codec.trees import Unstorable


def has_transcripts(checkpoint: Checkpoint) -> bool:
    return _TranscriptWrite in map(type, checkpoint["channel_values"].values())


async def with_lists(checkpoint: Checkpoint, before: Callable[[str], Awaitable[Any]]) -> Checkpoint:
    """`before` gives a channel's value in the parent checkpoint, which a write continues from its `base` on."""
    values = dict(checkpoint["channel_values"])
    for name, write in values.items():
        if type(write) is _TranscriptWrite:
            kept = (await before(name) or [])[: write.base] if write.base else []
            if len(kept) < write.base:
                raise Unstorable(f"Cannot store `{name}`: it continues messages that its parent checkpoint lacks.")
            values[name] = kept + [entry.value for entry in write.entries]
    return {**checkpoint, "channel_values": values}
