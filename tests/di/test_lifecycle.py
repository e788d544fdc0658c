import asyncio
from unittest.mock import MagicMock

import pytest

from graphnest.di import BuildError, Health, Injector, Provider
from graphnest.errors import Unavailable


def parts(events, fail=()):
    """Two providers, `Api` on `Pool`, that record each event and fail at those named."""

    class Recorder:
        def record(self, what):
            events.append(event := f"{what} {type(self).__name__}")
            self.tasks = {*getattr(self, "tasks", ()), asyncio.current_task()}
            if event in fail:
                raise OSError(event)

        async def __aenter__(self):
            self.record("open")

        async def __aexit__(self, *_):
            self.record("close")

        async def on_start(self):
            self.record("start")

        async def on_stop(self):
            self.record("stop")

    class Pool(Recorder): ...

    class Api(Recorder):
        def __init__(self, pool: Pool): ...

    return Api, Pool, Provider("alias", use_existing=Pool)


WHOLE = ["open Pool", "open Api", "start Pool", "start Api", "stop Api", "stop Pool", "close Api", "close Pool"]


async def test_everything_opens_in_order_and_closes_in_reverse_in_the_calling_task(app):
    events = []
    async with Injector(app(*parts(events))) as injector:
        pool = injector.get("alias")
    assert events == WHOLE
    assert pool.tasks == {asyncio.current_task()}


@pytest.mark.parametrize(
    ("failing", "expected"),
    [
        ("open Api", ["open Pool", "open Api", "close Pool"]),
        ("start Api", [event for event in WHOLE if event != "stop Api"]),
    ],
)
async def test_a_failed_start_closes_what_was_opened(app, failing, expected):
    events = []
    with pytest.raises(BuildError, match=f"`Api` in `App`: OSError: {failing}") as refusal:
        await Injector(app(*parts(events, fail=[failing, "close Pool"]))).__aenter__()
    assert events == expected
    assert isinstance(refusal.value.__cause__, OSError)


async def test_closing_goes_on_after_failures_and_raises_the_first(app, caplog):
    events = []
    with pytest.raises(OSError, match="stop Api"):
        async with Injector(app(*parts(events, fail=["stop Api", "close Api"]))):
            pass
    assert events == WHOLE
    assert "Closing `Api` failed" in caplog.text


async def test_a_cancelled_start_runs_a_generators_cleanup_even_without_finally(app):
    closed, stuck = [], asyncio.Event()

    def connection():
        yield 1
        closed.append(True)

    async def slow():
        stuck.set()
        await asyncio.Future()

    injector = Injector(app(Provider("a", use_factory=connection), Provider("b", use_factory=slow)))
    starting = asyncio.create_task(injector.__aenter__())
    await stuck.wait()
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert closed == [True]


async def test_values_and_what_factories_return_are_not_entered(app):
    lock, mock = asyncio.Lock(), MagicMock()
    root = app(Provider("a", use_value=lock), Provider("b", use_factory=lambda: lock), Provider("c", use_value=mock))
    async with Injector(root) as injector:
        assert not lock.locked()
        assert await injector.health() == {}
    assert mock.mock_calls == []


def checked(name, check):
    return type(name, (), {"check_health": check})


async def test_health_reports_each_outcome_and_hides_unsafe_messages(app):
    async def fine(self): ...

    async def leaky(self):
        raise OSError("mongodb://user:hunter2@host")

    async def down(self):
        raise Unavailable("No primary.")

    async def several(self):
        return {"crm": Health(False, "Down.", critical=False), "Fine": Health(False)}

    root = app(checked("Fine", fine), checked("Leaky", leaky), checked("Down", down), checked("Tools", several))
    async with Injector(root) as injector:
        assert await injector.health() == {
            "Fine": Health(True),
            "Leaky": Health(False, "OSError"),
            "Down": Health(False, "No primary."),
            "crm": Health(False, "Down.", critical=False),
            "App.Fine": Health(False),
        }


async def test_health_checks_run_at_once_and_a_stuck_one_times_out(app):
    barrier = asyncio.Barrier(2)

    async def meet(self):
        await barrier.wait()

    async with Injector(app(checked("A", meet), checked("B", meet))) as injector:
        assert await injector.health(timeout=60) == {"A": Health(True), "B": Health(True)}
    async with Injector(app(checked("Alone", meet))) as injector:
        assert await injector.health(timeout=0.01) == {"Alone": Health(False, "No answer within 0.01 s.")}
