"""The versions of the whole service, and how many threads each still has."""

from typing import Any

from graphnest.context import Caller
from graphnest.graphs import Versions, selection
from graphnest.runs.state.replicas import Replicas
from graphnest.runs.state.store import ThreadStore
from graphnest.runs.state.thread import BY_LOAD


class Census:
    def __init__(self, versions: Versions, replicas: Replicas, threads: ThreadStore) -> None:
        self._versions, self._replicas, self._system = versions, replicas, threads.table.system

    async def versions(self, caller: Caller) -> list[dict[str, Any]]:
        """Every version that a live replica has. Only the operator gets the counts, which span all owners."""
        labels = selection.ordered({*self._versions.labels, *await self._replicas.versions()})
        return [self._facts(label) | (await self._counts(label) if caller.is_operator else {}) for label in labels]

    def _facts(self, label: str) -> dict[str, Any]:
        versions, local = self._versions, label in self._versions
        return {
            "version": label,
            "default": label == versions.default,
            "retired": versions.is_retired(label),
            "weight": versions.weights.get(label, 0) / sum(versions.weights.values()) if versions.weights else None,
            "local": local,
            "settings_schema": versions[label].settings_class.model_json_schema() if local else None,
        }

    async def _counts(self, label: str) -> dict[str, int]:
        return {
            "threads": await self._system.count(BY_LOAD, f"version:{label}"),
            "waiting": await self._system.count(BY_LOAD, f"waiting:{label}"),
        }
