import pytest

from graphnest.di import (
    DeclarationError,
    Injector,
    Provider,
    ScopeError,
    controller,
    delete,
    get,
    injectable,
    mark,
    patch,
    post,
    put,
)


@controller("/orders/")
class Orders:
    @get()
    def index(self): ...

    @post("hook", public=True, status_code=202)
    def hook(self):
        return self

    @put("/{id}")
    @patch("/{id}")
    def change(self): ...


@controller(public=True)
class Home:
    @get("/")
    def index(self): ...

    @delete("/cache", public=False)
    def clear(self): ...


async def test_routes_have_full_paths_and_are_private_unless_declared_public(app):
    async with Injector(app(controllers=[Orders, Home])) as injector:
        routes = injector.routes()
        assert routes[1].handler() is injector.get(Orders)
    assert [(route.method, route.path, route.public, route.options) for route in routes] == [
        ("GET", "/orders", False, {}),
        ("POST", "/orders/hook", True, {"status_code": 202}),
        ("PUT", "/orders/{id}", False, {}),
        ("PATCH", "/orders/{id}", False, {}),
        ("GET", "/", True, {}),
        ("DELETE", "/cache", False, {}),
    ]


async def test_routes_that_could_never_be_reached_are_refused(app):
    class Again(Home): ...

    class Undeclared:
        @get("/x")
        def index(self): ...

    for root, message in [(app(controllers=[Home, Again]), "both answer `GET /`"), (app(Undeclared), "no controller")]:
        async with Injector(root) as injector:
            with pytest.raises(DeclarationError, match=message):
                injector.routes()


def test_a_bare_route_decorator_and_a_run_scoped_controller_are_refused(app):
    with pytest.raises(DeclarationError, match="has no path"):
        get(lambda self: None)
    with pytest.raises(ScopeError, match="outside runs"):
        Injector(app(controllers=[injectable(scope="run")(type("Brief", (Home,), {}))]))


def tag(value):
    return lambda fn: mark(fn, value)


class Base:
    @tag("inherited")
    def inherited(self): ...

    @tag("replaced")
    def replaced(self): ...


class Tools(Base):
    def replaced(self): ...

    @tag("static")
    @tag(3)
    @staticmethod
    def static(): ...

    @property
    def explosive(self):
        raise AssertionError


async def test_marks_are_found_by_kind_once_per_object(app):
    async with Injector(app(Tools, Provider("alias", use_existing=Tools))) as injector:
        tools = injector.get(Tools)
        assert injector.marked(str) == [(tools.inherited, "inherited", tools), (tools.static, "static", tools)]


async def test_a_mark_on_a_run_scoped_class_is_refused_not_ignored(app):
    async with Injector(app(Provider(Tools, scope="run"))) as injector:
        with pytest.raises(ScopeError, match=r"Tools\.inherited"):
            injector.marked(str)
