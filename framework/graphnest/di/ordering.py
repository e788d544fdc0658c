"""Dependency order without recursion, so that depth costs no stack."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def dependencies_first(
    roots: Iterable[T], needs: Callable[[T], Iterable[T]], cycle_error: Callable[[list[T]], Exception]
) -> list[T]:
    """Everything reachable, each after what it needs and otherwise in the order given. Calls `needs` once per node."""
    done: dict[T, None] = {}
    path: dict[T, None] = {}
    pending = [iter(roots)]
    while pending:
        node = next(pending[-1], None)
        if node is None:
            pending.pop()
            if path:
                done[path.popitem()[0]] = None
        elif node in path:
            walked = list(path)
            raise cycle_error([*walked[walked.index(node) :], node])
        elif node not in done:
            path[node] = None
            pending.append(iter(needs(node)))
    return list(done)
