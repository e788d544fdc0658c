"""The vocabulary that applications are declared in. Decorators only record; nothing is registered or built."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias, TypeVar, get_args, overload

from graphnest.di.errors import DeclarationError, name_of

Token: TypeAlias = Hashable | type
Scope: TypeAlias = Literal["singleton", "run"]
C = TypeVar("C", bound=type)

_MODULE = "__graphnest_module__"
_SCOPE = "__graphnest_scope__"
_NO_VALUE: Any = object()


@dataclass(frozen=True)
class Inject:
    """Inside `Annotated`, names the token to inject in place of the annotated type."""

    token: Token


@dataclass(frozen=True)
class Provider:
    """Says how the object behind `token` is made. With no `use_*`, the token is the class to build."""

    token: Token
    _: KW_ONLY
    use_class: type | None = None
    use_value: Any = _NO_VALUE
    use_factory: Callable[..., Any] | None = None
    use_existing: Token | None = None
    scope: Scope | None = None

    def __post_init__(self) -> None:
        _check_scope(self.scope)
        forms = self.has_value + sum(form is not None for form in (self.use_class, self.use_factory, self.use_existing))
        if forms == 0 and isinstance(self.token, type):
            object.__setattr__(self, "use_class", self.token)
        elif forms != 1:
            self._refuse("needs exactly one of `use_class`, `use_value`, `use_factory` and `use_existing`")
        if self.target is not None and not callable(self.target):
            self._refuse("was given an object where a class or function belongs; pass it as `use_value`")
        if self.target is None and self.scope == "run":
            self._refuse("builds nothing, so it cannot be run-scoped; use `use_class` or `use_factory`")

    def __repr__(self) -> str:
        # A value may be a credential.
        return f"Provider({name_of(self.token)})"

    @property
    def has_value(self) -> bool:
        return self.use_value is not _NO_VALUE

    @property
    def target(self) -> Callable[..., Any] | None:
        """The class or factory that is called, if there is one."""
        return self.use_factory if self.use_class is None else self.use_class

    @property
    def declared_scope(self) -> Scope | None:
        return self.scope or getattr(self.target, _SCOPE, None)

    def _refuse(self, reason: str) -> None:
        raise DeclarationError(f"The provider of `{name_of(self.token)}` {reason}.")


@dataclass(frozen=True, eq=False)
class DynamicModule:
    """A module configured by a call such as `for_root`. Its lists extend those of `module_cls`.

    `host_providers` join the module that imports this one, so they see that module's private providers.
    Each `DynamicModule` object is one module, however often it is imported.
    """

    module_cls: type
    _: KW_ONLY
    imports: Sequence[Any] = ()
    providers: Sequence[type | Provider] = ()
    controllers: Sequence[type] = ()
    exports: Sequence[Any] = ()
    is_global: bool = False
    host_providers: Sequence[type | Provider] = ()

    def __post_init__(self) -> None:
        for field in ("imports", "providers", "controllers", "exports", "host_providers"):
            entries = getattr(self, field)
            if isinstance(entries, str | type) or not isinstance(entries, Iterable):
                problem = f"The `{field}` of `{name_of(self.module_cls)}` is not a list."
                raise DeclarationError(problem, f"Write `{field}=[...]`.")
            object.__setattr__(self, field, tuple(entries))


def module(
    *,
    imports: Sequence[Any] = (),
    providers: Sequence[type | Provider] = (),
    controllers: Sequence[type] = (),
    exports: Sequence[Any] = (),
    is_global: bool = False,
) -> Callable[[C], C]:
    """Declares a module. What it does not export is private; a global module's exports need no import."""

    def declare(cls: C) -> C:
        declared = DynamicModule(
            cls, imports=imports, providers=providers, controllers=controllers, exports=exports, is_global=is_global
        )
        setattr(cls, _MODULE, declared)
        return cls

    return declare


@overload
def injectable(cls: C, /) -> C: ...
@overload
def injectable(*, scope: Scope = "singleton") -> Callable[[C], C]: ...
def injectable(cls: C | None = None, /, *, scope: Scope = "singleton") -> C | Callable[[C], C]:
    """Marks a class as a provider. Only `scope="run"` changes anything: one object per run instead of one in all."""
    _check_scope(scope)

    def declare(target: C) -> C:
        setattr(target, _SCOPE, scope)
        return target

    return declare if cls is None else declare(cls)


def declaration_of(cls: object) -> DynamicModule | None:
    """What `@module` recorded on this very class. Subclasses do not inherit it."""
    return vars(cls).get(_MODULE) if isinstance(cls, type) else None


def as_provider(entry: object, where: str) -> Provider:
    if isinstance(entry, Provider):
        return entry
    if isinstance(entry, DynamicModule) or declaration_of(entry):
        name = name_of(getattr(entry, "module_cls", entry))
        raise DeclarationError(f"The module `{name}` is listed in {where}.", "Move it to `imports`.")
    if isinstance(entry, type):
        return Provider(entry)
    raise DeclarationError(
        f"A `{type(entry).__name__}` object is listed in {where}, where classes and `Provider`s belong.",
        "Wrap it: `Provider(token, use_value=...)` or `Provider(token, use_factory=...)`.",
    )


def _check_scope(scope: object) -> None:
    if scope is not None and scope not in get_args(Scope):
        raise DeclarationError(f"There is no scope {scope!r}.", 'Use "singleton" or "run".')
