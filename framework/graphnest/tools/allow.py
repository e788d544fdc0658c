"""Which tools the running code may use."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fnmatch import fnmatchcase

from graphnest.context import RunContext, current_run


class Names:
    """Tool names, and patterns in which `*` stands for any text."""

    def __init__(self, names: Iterable[str]) -> None:
        given = dict.fromkeys([names] if isinstance(names, str) else names)
        self.exact = {name: None for name in given if "*" not in name}
        self.patterns = [name for name in given if "*" in name]

    def __bool__(self) -> bool:
        return bool(self.exact or self.patterns)

    def __contains__(self, name: str) -> bool:
        return name in self.exact or any(fnmatchcase(name, pattern) for pattern in self.patterns)


# The run is kept with the lists, so that another run started from inside the block does not inherit them.
_lists: ContextVar[tuple[RunContext, tuple[Names, ...]] | None] = ContextVar("graphnest_tool_lists", default=None)


def allow_lists(run: RunContext) -> tuple[Names, ...]:
    """The lists in force. A tool must be on all of them."""
    if (chosen := _lists.get()) and chosen[0] is run:
        return chosen[1]
    if (names := run.locals.get(Names)) is None:
        names = run.locals[Names] = Names(getattr(run.settings, "available_tools", ()))
    return (names,)


def is_allowed(run: RunContext, name: str) -> bool:
    return all(name in names for names in allow_lists(run))


@contextmanager
def allow_tools(names: Iterable[str], *, grant: bool = False) -> Iterator[None]:
    """Narrow the run's allow-list to `names` inside the block. With `grant` they replace it, so they can widen it."""
    run = current_run()
    token = _lists.set((run, (Names(names), *(() if grant else allow_lists(run)))))
    try:
        yield
    finally:
        _lists.reset(token)
