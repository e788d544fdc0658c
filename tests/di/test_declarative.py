import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

import pytest
from dependency_injector import containers, providers

from graphnest.di import (
    BuildError,
    DeclarationError,
    DuplicateProviderError,
    Inject,
    Injector,
    MissingProviderError,
    Provider,
)


class Events(list): ...


@dataclass
class Pool:
    url: str


@dataclass
class Repository:
    pool: Pool


async def open_pool(url, events) -> AsyncIterator[Pool]:
    events.append(("open", asyncio.current_task()))
    yield Pool(url)
    events.append(("close", asyncio.current_task()))


class Infrastructure(containers.DeclarativeContainer):
    config = providers.Configuration(default={"url": "default"})
    events = providers.Dependency(instance_of=Events)
    url = config.url
    pool = providers.Resource(open_pool, url, events)
    repository = providers.Singleton(Repository, pool=pool)
    ticket = providers.Factory(object)
    needs_arguments = providers.Factory(complex, "not a number")


@dataclass
class Service:
    repository: Repository
    pool: Annotated[object, Inject("pool")]
    first: Annotated[object, Inject("ticket")]
    second: Annotated[object, Inject("ticket")]


async def test_a_container_is_injected_by_type_and_name_and_supplied_by_its_importer(app):
    async with Injector(app(Service, Events, imports=[Infrastructure])) as injector:
        service, events = injector.get(Service), injector.get(Events)
        assert service.repository.pool is service.pool is injector.get(Pool)
        assert service.pool == Pool("default")
        assert service.first is not service.second
    assert events == [("open", asyncio.current_task()), ("close", asyncio.current_task())]


async def test_a_configured_instance_is_not_shared_between_injectors(app):
    root = app(Events, imports=[Infrastructure(config={"url": "real"})])
    async with Injector(root) as one, Injector(root) as two:
        assert one.get(Repository).pool == two.get(Repository).pool == Pool("real")
        assert one.get(Pool) is not two.get(Pool)


@pytest.mark.parametrize(
    "override",
    [
        Provider(Pool, use_value=Pool("fake")),
        Provider("pool", use_factory=lambda: Pool("fake")),
        Provider("config", use_value={"url": "fake"}),
    ],
)
async def test_an_override_reaches_dependents_inside_the_container(app, override):
    async with Injector(app(Events, imports=[Infrastructure]), overrides=[override]) as injector:
        assert injector.get(Repository).pool == Pool("fake")


def test_overriding_one_configuration_option_is_refused_with_the_fix(app):
    with pytest.raises(DeclarationError, match="Override the whole configuration"):
        Injector(app(Events, imports=[Infrastructure]), overrides=[Provider("url", use_value="fake")])


def test_an_unmet_dependency_of_a_container_stops_the_start(app):
    with pytest.raises(MissingProviderError, match=r"repository -> pool -> Infrastructure\.events -> Events"):
        Injector(app(imports=[Infrastructure]))


async def test_nested_and_unnamed_resources_close_after_a_failed_start(app):
    events = Events()

    def broken(repository, pool):
        raise OSError(repository.pool.url + pool.url)

    class Outer(containers.DeclarativeContainer):
        log = providers.Object(events)
        inner = providers.Container(Infrastructure, events=log)
        last = providers.Singleton(broken, inner.repository, providers.Resource(open_pool, "!", log))

    with pytest.raises(BuildError, match="default!"):
        await Injector(app(imports=[Outer])).__aenter__()
    assert events == [(what, asyncio.current_task()) for what in ("open", "open", "close", "close")]


async def test_an_async_singleton_is_awaited_and_built_anew_on_restart(app):
    async def connect() -> Pool:
        return Pool("async")

    class Lazy(containers.DeclarativeContainer):
        pool = providers.Singleton(connect)

    injector = Injector(app(Repository, imports=[Lazy]))
    async with injector:
        first = injector.get(Repository).pool
    async with injector:
        assert injector.get(Repository).pool == first == Pool("async")
        assert injector.get(Pool) is not first


def test_names_that_two_containers_share_clash_only_when_injected(app):
    imports = [Infrastructure, Infrastructure()]
    assert "pool" in Injector(app(Events, imports=imports)).tokens()
    with pytest.raises(DuplicateProviderError, match="more than one provider of `Repository`"):
        Injector(app(Events, Service, imports=imports))
