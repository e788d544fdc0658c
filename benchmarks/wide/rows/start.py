"""From a declared service to its first answer on `/ready`, against the number of providers. Imports are not timed."""

from contextlib import AsyncExitStack
from random import Random
from typing import Any

from benchmarks.apps.graphs import line
from benchmarks.wide.services import serving
from benchmarks.wide.stage import LINEAR, Group, Row, Stage
from benchmarks.wide.timing import Probe, Stopwatch, expect, untimed
from graphnest import module

_MODULE_SIZE = 10


class Part:
    """`depth` shows that it was given its dependencies."""

    depth = 0


def _provider(number: int, needs: list[type[Part]]) -> type[Part]:
    def build(self: Part, first: Part, second: Part) -> None:
        self.depth = 1 + max(first.depth, second.depth)

    if not needs:
        return type(f"Part{number}", (Part,), {"built_depth": 0})
    build.__annotations__ = {"first": needs[0], "second": needs[1], "return": None}
    depth = 1 + max(vars(each)["built_depth"] for each in needs)
    return type(f"Part{number}", (Part,), {"__init__": build, "built_depth": depth})


def _modules(count: int) -> dict[type, list[type[Part]]]:
    """Each imports two earlier ones, and each of its providers needs two of theirs."""
    draws, modules = Random(count), dict[type, list[type[Part]]]()
    for first in range(0, count, _MODULE_SIZE):
        imports = draws.sample(list(modules), min(2, len(modules)))
        visible = [provider for each in imports for provider in modules[each]]
        numbers = range(first, min(first + _MODULE_SIZE, count))
        own: list[Any] = [_provider(number, visible and draws.sample(visible, 2)) for number in numbers]
        modules[module(imports=imports, providers=own, exports=own)(type(f"Module{first}", (), {}))] = own
    return modules


async def _start(stage: Stage, count: int) -> Probe:
    database = stage.new_database()

    async def probe(watch: Stopwatch) -> None:
        modules = _modules(count)
        async with AsyncExitStack() as stack:
            with watch:
                app = await Stage(stack, str).start(serving(line(1), list(modules)), database)
                await untimed(app.client.get("/ready"))
            providers = [provider for own in modules.values() for provider in own]
            expect([app.get(each).depth for each in providers], [vars(each)["built_depth"] for each in providers])

    return probe


GROUP = Group("start", [Row("providers", 100, "providers", LINEAR, _start, repeats=3)], storage_matters=False)
