"""`namespace`: a stream that is narrowed to some of a run's graphs."""

from collections.abc import Sequence

from graphnest.context import Event

_OF_THE_RUN = ("reset", "gap")
_SUBAGENT = "tools:"


class Namespaces:
    """Each name stands for a graph (`""` is the root) and its subgraphs, but not for the agents that its tools call."""

    def __init__(self, names: Sequence[str]) -> None:
        self._paths = [tuple(name.split("|")) if name else () for name in names]

    def keeps(self, event: Event) -> bool:
        return event.kind in _OF_THE_RUN or any(_is_within(event, path) for path in self._paths)


def _is_within(event: Event, path: tuple[str, ...]) -> bool:
    if event.namespace[: len(path)] != path:
        return False
    below = event.namespace[len(path) :]
    # A graph is told when its subagents start and end.
    return bool(below) if event.kind == "lifecycle" else not any(step.startswith(_SUBAGENT) for step in below)
