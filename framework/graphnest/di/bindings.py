"""The compiled form of an application: modules that hold bindings, and the edges between bindings."""

from __future__ import annotations

from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

from dependency_injector import providers

from graphnest.di.declarations import Provider, Scope, Token
from graphnest.di.errors import name_of


@dataclass(frozen=True)
class Need:
    """One thing that a provider asks for. An alias, or an imported container's provider, has no `parameter`."""

    token: Token
    parameter: Parameter | None = None
    per_run: bool = False

    @property
    def optional(self) -> bool:
        return self.parameter is not None and self.parameter.default is not Parameter.empty

    def __str__(self) -> str:
        if self.parameter is None:
            return f"dependency `{name_of(self.token)}`"
        return f"parameter `{self.parameter.name}: {name_of(self.token)}`"


@dataclass(eq=False, repr=False)
class Binding:
    """One provider in one module.

    `slot` is its dependency-injector provider: dependents are wired to it, and it yields the object once that is
    built. `recipe` makes the object. `native` marks a provider that came from an imported container.
    """

    provider: Provider
    module: ModuleNode
    slot: providers.Provider[Any] = field(default_factory=providers.Dependency)
    recipe: providers.Provider[Any] | None = None
    scope: Scope = "singleton"
    edges: list[tuple[Need, Binding | None]] = field(default_factory=list)
    native: bool = False
    overridden: bool = False

    @property
    def token(self) -> Token:
        return self.provider.token

    @property
    def name(self) -> str:
        return name_of(self.token)

    @property
    def label(self) -> str:
        """The name in messages: the class that is really built, where there is one."""
        return name_of(self.provider.use_class or self.token)

    @property
    def dependencies(self) -> list[Binding]:
        return [target for _, target in self.edges if target]

    @property
    def autowired(self) -> bool:
        """False while an imported container's own wiring builds this."""
        return self.overridden or not self.native


@dataclass(eq=False, repr=False)
class ModuleNode:
    """One module. `source` is what was written in `imports`, and `cls` the class behind it."""

    source: object
    cls: type
    name: str
    is_global: bool = False
    is_container: bool = False
    imports: list[ModuleNode] = field(default_factory=list)
    importers: list[ModuleNode] = field(default_factory=list)
    bindings: dict[Token, Binding] = field(default_factory=dict)
    exported: set[Binding] = field(default_factory=set)
    visible: set[Binding] = field(default_factory=set)
