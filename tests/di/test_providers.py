from __future__ import annotations

import asyncio
import traceback
from abc import ABC, abstractmethod
from contextlib import asynccontextmanager
from dataclasses import InitVar, dataclass, field, make_dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Generic, Protocol, TypeVar

import pytest
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from graphnest.di import (
    BuildError,
    DeclarationError,
    HintError,
    Inject,
    Injector,
    LifecycleError,
    MissingProviderError,
    Provider,
)
from graphnest.errors import StartupError

if TYPE_CHECKING:
    from decimal import Decimal

T = TypeVar("T")


class Clock(Protocol):
    def now(self) -> int: ...


class RealClock(Clock):
    def now(self):
        return 1


class Store(Generic[T]): ...


@dataclass
class Scheduler:
    clock: Clock


@dataclass
class OffsetClock:
    offset: Annotated[int, Inject("offset")]


class ShopSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SHOP_")
    port: int
    region: str = Field("eu", alias="cloud_region", max_length=2)


def plain(clock: Clock) -> Decimal:
    return clock.now()


async def awaited(clock: Clock):
    return clock.now()


def generated(clock: Clock):
    yield clock.now()


async def async_generated(clock: Clock):
    yield clock.now()


def partly(clock: Clock, unannotated):
    yield clock.now()


class CallableFactory:
    async def __call__(self, clock: Clock, /):
        yield clock.now()


CLOCK = Provider(Clock, use_class=RealClock)
FACTORIES = [plain, awaited, generated, async_generated, asynccontextmanager(async_generated), CallableFactory()]


@pytest.mark.parametrize("factory", [*FACTORIES, partial(partly, unannotated=0)])
async def test_every_kind_of_factory_gives_dependents_a_plain_value(app, factory):
    async with Injector(app(OffsetClock, Provider("offset", use_factory=factory), CLOCK)) as injector:
        assert injector.get(OffsetClock).offset == 1


async def test_none_futures_and_functions_are_injected_as_they_are(app):
    for value in (None, asyncio.Future(), plain, RealClock):
        async with Injector(app(OffsetClock, Provider("offset", use_value=value))) as injector:
            assert injector.get(OffsetClock).offset is value


async def test_an_alias_is_the_same_object_and_is_listed_once(app):
    async with Injector(app(RealClock, Provider(Clock, use_existing=RealClock))) as injector:
        assert injector.get(Clock) is injector.get(RealClock)
        assert [each.token for each in injector.instances()] == [Injector, RealClock]


async def test_defaults_stand_only_where_there_is_no_provider(app):
    class Service:
        def __init__(self, size=3, clock: Clock | None = None, /, *rest, store: Store | None = None, **more):
            self.got = size, clock, store

    async with Injector(app(Service, CLOCK)) as injector:
        assert injector.get(Service).got == (3, injector.get(Clock), None)


async def test_dataclass_fields_generics_and_the_injector_are_injected(app):
    @dataclass
    class Service:
        injector: Injector
        store: Store[int]
        clock: InitVar[Clock]
        seen: list[int] = field(default_factory=list)

        def __post_init__(self, clock):
            self.seen.append(clock.now())

    async with Injector(app(Service, Store, CLOCK)) as injector:
        service = injector.get(Service)
        assert (service.injector, service.store, service.seen) == (injector, injector.get(Store), [1])


async def test_an_inherited_field_is_read_in_the_file_that_declared_it(app):
    child = make_dataclass("Child", [], bases=(Scheduler,), namespace={"__module__": "json"})
    async with Injector(app(child, CLOCK)) as injector:
        assert injector.get(child).clock.now() == 1


async def test_a_protocol_base_does_not_hide_an_inherited_constructor(app):
    class Shifted(Clock, OffsetClock): ...

    async with Injector(app(Shifted, Provider("offset", use_value=2))) as injector:
        assert injector.get(Shifted).offset == 2


def test_an_unannotated_parameter_is_named_with_its_chain(app):
    class Vague:
        def __init__(self, zone): ...

    with pytest.raises(HintError, match=r"`zone` has no type hint.\n  Scheduler -> Vague"):
        Injector(app(Scheduler, Provider(Clock, use_class=Vague)))


def test_a_hint_imported_only_for_type_checking_is_named(app):
    class Till:
        def __init__(self, total: Decimal): ...

    with pytest.raises(HintError, match=r"(?s)`total: Decimal`.*TYPE_CHECKING"):
        Injector(app(Till))


def test_abstract_classes_and_protocols_are_refused(app):
    class Base(ABC):
        @abstractmethod
        def run(self): ...

    for cls in (Base, Clock):
        with pytest.raises(DeclarationError, match="is abstract"):
            Injector(app(cls))


async def test_settings_are_read_from_the_environment(app, monkeypatch):
    monkeypatch.setenv("SHOP_PORT", "81")
    async with Injector(app(ShopSettings)) as injector:
        assert injector.get(ShopSettings).port == 81


async def test_bad_settings_name_each_variable(app, monkeypatch):
    monkeypatch.setenv("CLOUD_REGION", "atlantis")
    with pytest.raises(BuildError, match="`SHOP_PORT` is not set; `CLOUD_REGION` is invalid"):
        await Injector(app(ShopSettings)).__aenter__()


@pytest.mark.parametrize("provider", [ShopSettings, Provider("settings", use_factory=lambda: ShopSettings())])
async def test_a_bad_value_is_never_printed(app, monkeypatch, provider):
    monkeypatch.setenv("SHOP_PORT", "hunter2")
    with pytest.raises(BuildError, match="is invalid") as refusal:
        await Injector(app(provider)).__aenter__()
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


async def test_a_startup_error_from_settings_passes_through(app):
    class Strict(BaseSettings):
        def __init__(self):
            raise StartupError("Set it.")

    with pytest.raises(StartupError, match=r"^Set it\.$"):
        await Injector(app(Strict)).__aenter__()


async def test_an_override_drops_the_originals_needs_and_sees_the_root_module(app):
    feature = app(Scheduler, Provider(Clock, use_class=Scheduler), name="Feature")
    root = app(Provider("offset", use_value=7), imports=[feature])
    async with Injector(root, overrides=[CLOCK, Provider(Clock, use_class=OffsetClock)]) as injector:
        assert injector.get(Scheduler).clock == OffsetClock(7)


def test_overrides_are_checked(app):
    with pytest.raises(DeclarationError, match=r"(?s)matches no provider.*did you mean `offset`"):
        Injector(app(Provider("offset", use_value=1)), overrides=[Provider("ofset", use_value=2)])
    with pytest.raises(MissingProviderError, match="Scheduler -> OffsetClock -> offset"):
        Injector(app(Scheduler, CLOCK), overrides=[Provider(Clock, use_class=OffsetClock)])


async def test_the_public_container_gives_the_same_objects_and_can_override_them(app):
    injector, fake = Injector(app(Scheduler, CLOCK)), object()
    with injector.container.Clock.override(fake):
        async with injector:
            assert injector.container.Scheduler() is injector.get(Scheduler)
            assert injector.get(Scheduler).clock is fake
    async with injector:
        assert injector.get(Scheduler).clock.now() == 1


async def test_objects_exist_only_between_start_and_stop(app):
    injector = Injector(app(CLOCK))
    async with injector:
        with pytest.raises(MissingProviderError):
            injector.get(Store)
        with pytest.raises(LifecycleError, match="already"):
            await injector.__aenter__()
    for ask in (lambda: injector.get(Clock), injector.instances):
        with pytest.raises(LifecycleError, match="on_start"):
            ask()


def test_a_given_value_can_be_read_before_the_start_and_a_built_one_cannot(app):
    root = app(Provider("limit", use_value=1), Provider("made", use_factory=lambda: 1))

    injector = Injector(root, overrides=[Provider("limit", use_value=2)])

    assert injector.given("limit") == 2
    with pytest.raises(LifecycleError, match="no `use_value`"):
        injector.given("made")
