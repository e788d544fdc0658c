"""The inbox, a decision and a click, against the number of approvals and buttons that wait."""

from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks.wide.refunds import Desk, RefundsModule
from benchmarks.wide.stage import LOOK_UP, Group, Row, Stage
from benchmarks.wide.timing import Probe, Stopwatch


async def _desk(stage: Stage, size: int) -> Desk:
    desk = Desk((await stage.start(RefundsModule)).client)
    await desk.fill(size)
    return desk


async def _use(call: Callable[[Desk, Stopwatch], Awaitable[None]], stage: Stage, size: int) -> Probe:
    return partial(call, await stage.once(_desk, size))


_CALLS = (Desk.inbox, Desk.decision, Desk.click)
GROUP = Group("approvals", [Row(call.__name__, 60, "waiting", LOOK_UP, partial(_use, call), 11) for call in _CALLS])
