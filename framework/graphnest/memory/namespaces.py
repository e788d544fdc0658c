"""Lists a scope's namespaces by leaping from each to the next, so a full namespace costs no more than a small one."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import takewhile

from langgraph.store.base import ListNamespacesOp, MatchCondition

from graphnest.memory.records import BY_POSITION, Namespace, Tables, after_all_under, path_of
from graphnest.memory.scopes import Place


async def list_namespaces(tables: Tables, place: Place, op: ListNamespacesOp) -> list[Namespace]:
    conditions, found = op.match_conditions or (), dict[Namespace, None]()
    prefix = next((each.path for each in conditions if each.match_type == "prefix"), ())
    async with aclosing(_under(tables, place, tuple(takewhile("*".__ne__, prefix)))) as namespaces:
        async for namespace in namespaces:
            if all(_meets(namespace, each) for each in conditions):
                found[namespace[: op.max_depth]] = None
            if len(found) >= op.offset + op.limit:
                break
    return list(found)[op.offset : op.offset + op.limit]


async def _under(tables: Tables, place: Place, prefix: Namespace) -> AsyncGenerator[Namespace]:
    """Those that hold a live item, in order. One may come twice in a row."""
    start: str | None = path_of(prefix)
    while start is not None:
        pages, start = tables.pages(place, BY_POSITION, start, after_all_under(prefix)), None
        async with aclosing(pages):
            async for page in pages:
                live = list(dict.fromkeys(each.value.namespace for each in page if each.value.is_live))
                for namespace in live:
                    yield namespace
                if len(page) > 1 and live == [page[-1].value.namespace]:
                    start = f"{path_of(live[0])}\1"
                    break


def _meets(namespace: Namespace, condition: MatchCondition) -> bool:
    size = len(condition.path)
    part = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return len(namespace) >= size and all(want in ("*", got) for want, got in zip(condition.path, part, strict=True))
