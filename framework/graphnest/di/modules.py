"""Reads declarations into modules: who imports whom, what each provides, and what each exports."""

from collections import Counter
from collections.abc import Sequence

from graphnest.di.bindings import Binding, ModuleNode
from graphnest.di.controllers import controller_of
from graphnest.di.declarations import DynamicModule, Provider, as_provider, declaration_of
from graphnest.di.declarative import is_container, read_container
from graphnest.di.errors import CycleError, DeclarationError, DuplicateProviderError, name_of
from graphnest.di.ordering import dependencies_first


class ModuleReader:
    """`modules` holds every module that `root` and `extras` reach, each once and after its imports."""

    def __init__(self, root: object, extras: Sequence[object]) -> None:
        self._nodes: dict[int, ModuleNode] = {}
        self._names: Counter[str] = Counter()
        self.root = self._node(root, "the application")
        beside = [self._node(extra, "`extra_imports`") for extra in extras]
        self.modules = dependencies_first([*beside, self.root], self._read, _import_cycle)
        for node in [self.root, *beside]:
            _host(self.root, node)
        for node in self.modules:
            _export(node)

    def _node(self, source: object, where: str) -> ModuleNode:
        if id(source) not in self._nodes:
            cls = _class_of(source, where)
            self._names[cls.__name__] += 1
            count = self._names[cls.__name__]
            self._nodes[id(source)] = ModuleNode(source, cls, cls.__name__ + (f"#{count}" if count > 1 else ""))
        return self._nodes[id(source)]

    def _read(self, node: ModuleNode) -> list[ModuleNode]:
        if is_container(node.source):
            read_container(node)
        for part in _parts(node):
            node.is_global |= part.is_global
            node.imports += [self._node(entry, f"the `imports` of `{node.name}`") for entry in part.imports]
            _provide(node, part)
        for imported in node.imports:
            imported.importers.append(node)
            _host(node, imported)
        return node.imports


def _class_of(source: object, where: str) -> type:
    if isinstance(source, DynamicModule):
        return source.module_cls
    if isinstance(source, type) and (declaration_of(source) or is_container(source)):
        return source
    if is_container(source):
        return getattr(source, "declarative_parent", None) or type(source)
    raise DeclarationError(
        f"`{name_of(source)}`, given as {where}, is not a module.",
        "Decorate the class with `@module(...)`, call it if it is a `for_root`, or move it to `providers`.",
    )


def _parts(node: ModuleNode) -> list[DynamicModule]:
    return [part for part in (declaration_of(node.cls), node.source) if isinstance(part, DynamicModule)]


def _provide(node: ModuleNode, part: DynamicModule) -> None:
    for entry in part.providers:
        _bind(node, as_provider(entry, f"the `providers` of `{node.name}`"))
    for cls in part.controllers:
        if controller_of(cls) is None:
            problem = f"`{name_of(cls)}`, in the `controllers` of `{node.name}`, is not a controller."
            raise DeclarationError(problem, "Decorate it with `@controller(prefix)`.")
        _join(node, Provider(cls))


def _host(host: ModuleNode, guest: ModuleNode) -> None:
    for part in _parts(guest):
        for entry in part.host_providers:
            _join(host, as_provider(entry, f"the `host_providers` of `{guest.name}`"))


def _join(node: ModuleNode, provider: Provider) -> None:
    """Binds `provider` unless the module already lists the same one."""
    present = node.bindings.get(provider.token)
    if present is None or present.provider != provider:
        _bind(node, provider)


def _bind(node: ModuleNode, provider: Provider) -> None:
    if provider.token in node.bindings:
        raise DuplicateProviderError(
            f"`{node.name}` provides `{name_of(provider.token)}` twice.",
            "Remove one, or give each its own token. To replace a provider, use `overrides=[...]`.",
        )
    node.bindings[provider.token] = Binding(provider, node, scope=provider.declared_scope or "singleton")


def _export(node: ModuleNode) -> None:
    node.visible = set(node.bindings.values()).union(*(imported.exported for imported in node.imports))
    offers: dict[object, list[ModuleNode]] = {}
    for imported in node.imports:
        for key in {imported.source, imported.cls}:
            offers.setdefault(key, []).append(imported)
    for entry in (entry for part in _parts(node) for entry in part.exports):
        key = entry.token if isinstance(entry, Provider) else entry
        if key in offers:
            node.exported.update(*(imported.exported for imported in offers[key]))
        else:
            node.exported.update(_exported_token(node, key))


def _exported_token(node: ModuleNode, token: object) -> list[Binding]:
    if token in node.bindings:
        return [node.bindings[token]]
    if passed_on := [binding for binding in node.visible if binding.module.bindings.get(token) is binding]:
        return passed_on
    raise DeclarationError(
        f"`{node.name}` exports `{name_of(getattr(token, 'module_cls', token))}` but neither provides nor imports it.",
        "Add it to that module's `providers` or `imports`, or remove it from `exports`.",
    )


def _import_cycle(path: list[ModuleNode]) -> CycleError:
    fix = "Move what they share into a module that both import."
    return CycleError(f"`{path[0].name}` imports itself.", fix, [node.name for node in path])
