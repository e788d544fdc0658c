import json
import sys

import pytest

from graphnest.di import (
    CycleError,
    DeclarationError,
    DuplicateProviderError,
    DynamicModule,
    Injector,
    MissingProviderError,
    PrivateProviderError,
    Provider,
    module,
)
from graphnest.errors import StartupError


class PriceList: ...


class GenerateNode:
    def __init__(self, prices: PriceList):
        self.prices = prices


class SupportV1:
    def __init__(self, node: GenerateNode):
        self.node = node


def test_a_private_provider_is_refused_with_the_chain_and_the_fix(app):
    billing = app(PriceList, name="BillingModule")
    with pytest.raises(PrivateProviderError) as refusal:
        Injector(app(GenerateNode, SupportV1, name="SupportModule", imports=[billing]))
    assert isinstance(refusal.value, StartupError)
    assert str(refusal.value) == (
        "Cannot build `GenerateNode`: its parameter `prices: PriceList` has no provider in `SupportModule`.\n"
        "  SupportV1 -> GenerateNode -> PriceList\n"
        "`BillingModule` provides `PriceList` but does not export it. Add it to that module's `exports`."
    )


def test_a_missing_provider_is_refused_before_any_constructor_runs(app):
    def explode() -> int:
        raise AssertionError

    with pytest.raises(MissingProviderError, match="Add a provider of `PriceList` to the `providers` of `App`"):
        Injector(app(Provider("first", use_factory=explode), GenerateNode))


def test_a_provided_subclass_is_suggested(app):
    class SalePrices(PriceList): ...

    with pytest.raises(MissingProviderError, match=r"Provider\(PriceList, use_existing=SalePrices\)"):
        Injector(app(SalePrices, GenerateNode))


def test_exports_do_not_pass_through_a_module_unasked(app):
    middle = app(imports=[app(PriceList, name="Billing", exports=[PriceList])], name="Middle")
    with pytest.raises(PrivateProviderError, match="Add that module to the `imports` of `App`"):
        Injector(app(GenerateNode, imports=[middle]))


@pytest.mark.parametrize("by", ["module", "token"])
async def test_a_reexport_reached_by_two_paths_is_one_object(app, by):
    billing = app(PriceList, name="Billing", exports=[PriceList])
    left, right = (app(imports=[billing], exports=[billing if by == "module" else PriceList], name=n) for n in "LR")
    async with Injector(app(GenerateNode, imports=[left, right])) as injector:
        assert injector.get(GenerateNode).prices is injector.get(PriceList)


async def test_a_global_module_shares_its_exports_only(app):
    shared = app(PriceList, GenerateNode, name="Shared", exports=[PriceList], is_global=True)
    async with Injector(app(Provider("node", use_class=GenerateNode)), extra_imports=[shared]) as injector:
        assert injector.get("node").prices is injector.get(PriceList)
    with pytest.raises(PrivateProviderError):
        Injector(app(SupportV1), extra_imports=[shared])


def test_shadowing_a_global_provider_points_to_overrides(app):
    shared = app(PriceList, name="Shared", exports=[PriceList], is_global=True)
    with pytest.raises(DuplicateProviderError, match=r"only through `overrides=\[Provider\(PriceList"):
        Injector(app(PriceList, imports=[shared]))


def test_two_providers_of_one_token_are_refused_even_if_nobody_asks(app):
    one, two = (app(PriceList, name=name, exports=[PriceList]) for name in ("One", "Two"))
    with pytest.raises(DuplicateProviderError, match="in `One` and `Two`"):
        Injector(app(imports=[one, two]))
    with pytest.raises(DuplicateProviderError, match="provides `PriceList` twice"):
        Injector(app(PriceList, Provider(PriceList, use_value=1)))


async def test_modules_may_each_keep_a_private_provider_of_one_token(app):
    one, two = (app(PriceList, Provider(name, use_class=GenerateNode), name=name) for name in ("One", "Two"))
    async with Injector(app(imports=[one, two])) as injector:
        assert injector.get("One").prices is not injector.get("Two").prices
        assert injector.container.One_PriceList() is injector.get("One").prices
        with pytest.raises(DuplicateProviderError, match="ambiguous"):
            injector.get(PriceList)


async def test_host_providers_join_the_importer_and_see_its_private_providers(app):
    base = app(Provider("static", use_value=1), name="Graph")
    dynamic = DynamicModule(base, providers=[Provider("x", use_value=2)], host_providers=[SupportV1, SupportV1])
    async with Injector(app(PriceList, GenerateNode, imports=[dynamic])) as injector:
        assert injector.get(SupportV1).node is injector.get(GenerateNode)
        homes = {each.token: each.module for each in injector.instances()}
        assert (homes[SupportV1], homes["static"], homes["x"]) == ("App", "Graph", "Graph")


async def test_a_dynamic_module_is_reexported_by_its_class(app):
    class Billing: ...

    middle = app(imports=[DynamicModule(Billing, providers=[PriceList], exports=[PriceList])], exports=[Billing])
    async with Injector(app(GenerateNode, imports=[middle])) as injector:
        assert isinstance(injector.get(GenerateNode).prices, PriceList)


def test_a_cycle_of_providers_is_shown(app):
    with pytest.raises(CycleError) as refusal:
        Injector(app(SupportV1, GenerateNode, Provider(PriceList, use_existing=SupportV1)))
    assert refusal.value.chain == ("SupportV1", "GenerateNode", "PriceList", "SupportV1")


def test_a_cycle_of_imports_is_shown(app):
    first = app(name="First")
    module(imports=[app(imports=[first], name="Second")])(first)
    with pytest.raises(CycleError, match="First -> Second -> First"):
        Injector(first)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app: PriceList, "is not a module"),
        (lambda app: app(imports=[PriceList]), "move it to `providers`"),
        (lambda app: app(app(name="Billing")), "Move it to `imports`"),
        (lambda app: app(PriceList()), "use_value"),
        (lambda app: app(exports=[PriceList]), "neither provides nor imports"),
        (lambda app: app(exports="name"), "is not a list"),
        (lambda app: app(controllers=[PriceList]), "is not a controller"),
        (lambda app: app(Provider("x")), "exactly one"),
        (lambda app: app(Provider("x", use_value=None, use_class=PriceList)), "exactly one"),
        (lambda app: app(Provider("x", use_factory=3)), "pass it as `use_value`"),
        (lambda app: app(Provider("x", use_value=3, scope="run")), "cannot be run-scoped"),
        (lambda app: app(Provider(PriceList, scope="request")), "no scope 'request'"),
    ],
)
def test_a_malformed_declaration_says_what_to_do(app, declare, message):
    with pytest.raises(DeclarationError, match=message):
        Injector(declare(app))


def test_the_description_is_plain_data_without_values(app):
    billing = app(PriceList, Provider("key", use_value="hunter2"), name="Billing", exports=[PriceList])
    injector = Injector(app(GenerateNode, imports=[billing]))
    assert "hunter2" not in json.dumps(injector.describe())
    modules = {each["name"]: each for each in injector.describe()["modules"]}
    assert (modules["App"]["imports"], modules["Billing"]["exports"]) == (["Billing"], ["PriceList"])
    assert modules["App"]["providers"][0]["dependencies"] == [
        {"token": "PriceList", "module": "Billing", "parameter": "prices", "per_run": False}
    ]
    assert {PriceList, GenerateNode, "key"} < set(injector.tokens())
    assert (GenerateNode, GenerateNode, "App", "singleton") in injector.declared()


def chain(length):
    classes = [PriceList]
    for index in range(1, length):

        def __init__(self, below: classes[-1]):
            self.below = below

        classes.append(type(f"Link{index}", (), {"__init__": __init__}))
    return classes


def nested_modules(app, classes):
    below = []
    for cls in classes:
        below = [app(cls, imports=below, exports=[cls], name=f"{cls.__name__}Module")]
    return below[0]


@pytest.mark.parametrize("shape", [lambda app, classes: app(*reversed(classes)), nested_modules])
async def test_a_chain_of_a_thousand_starts_with_work_in_proportion(app, shape):
    async def calls_to_start(length):
        classes, calls = chain(length), []
        root = shape(app, classes)
        sys.setprofile(lambda *_: calls.append(None))
        try:
            async with Injector(root) as injector:
                assert injector.get(classes[-1]).below is injector.get(classes[-2])
        finally:
            sys.setprofile(None)
        return len(calls)

    assert await calls_to_start(1000) < 11 * await calls_to_start(100)


def test_a_very_long_chain_is_shortened_in_the_message(app):
    with pytest.raises(MissingProviderError, match=r"Link999 -> .* \(988 more\) .* -> PriceList") as refusal:
        Injector(app(*chain(1000)[1:]))
    assert len(refusal.value.chain) == 1000
