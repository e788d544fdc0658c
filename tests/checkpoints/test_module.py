import pytest

from graphnest.checkpoints import CheckpointSettings, CheckpointsModule, Head, Logs
from graphnest.context import Owner
from graphnest.di import Injector, Provider, module
from graphnest.storage import Storage


@pytest.mark.parametrize(("cache_mb", "cached"), [(1, True), (0, False)])
async def test_the_module_gives_logs_with_the_configured_cache(tmp_path, cache_mb, cached):
    async def open_storage():
        async with Storage.open(f"sqlite:///{tmp_path}/test.db", "test") as storage:
            yield storage

    @module(
        imports=[CheckpointsModule],
        providers=[Provider(Storage, use_factory=open_storage)],
        exports=[Storage],
        is_global=True,
    )
    class Root: ...

    settings = Provider(CheckpointSettings, use_value=CheckpointSettings(cache_mb=cache_mb))
    async with Injector(Root, overrides=[settings]) as injector:
        logs = injector.get(Logs)
        log = logs.take(Owner(), "t", Head())
        await log.load()
        logs.keep(log)
        assert (logs.take(Owner(), "t", Head()) is log) == cached
