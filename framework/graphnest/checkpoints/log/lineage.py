"""How checkpoints depend on each other."""

from collections.abc import Mapping
from typing import Any

from graphnest.checkpoints.codec.trees import unpack
from graphnest.checkpoints.log.frames import Saved


def task_parent(ns: str, parents: Mapping[str, str] | None) -> tuple[str, str] | None:
    """The namespace and id of the checkpoint whose task `ns` belongs to. Nothing in `ns` is older than that one.

    None for the root, for a subgraph that keeps its state across tasks, and if `parents` do not tell.
    """
    if not ns or not parents:
        return None
    parent = max((each for each in parents if not each or ns.startswith(each + "|")), key=len, default=None)
    return (parent, parents[parent]) if parent is not None and ":" in ns[len(parent) :] else None


def metadata_field(saved: Saved, name: str) -> Any:
    """One of LangGraph's own plain fields, read without loading any class."""
    metadata = unpack(saved.metadata)
    return metadata.get(name) if isinstance(metadata, dict) else None


def replayed_channels(saved: Saved) -> set[str]:
    """The delta channels whose values are rebuilt from this checkpoint's ancestors."""
    return set(metadata_field(saved, "counters_since_delta_snapshot") or ()) - saved.channels.keys()
