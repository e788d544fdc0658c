"""An application's wiring as plain data."""

from typing import Any

from graphnest.di.bindings import Binding, ModuleNode, Need
from graphnest.di.controllers import controller_of
from graphnest.di.errors import name_of
from graphnest.di.plan import Plan


def describe(plan: Plan) -> dict[str, Any]:
    """Only names, never a provider's value, so the result is safe to show and ready for JSON."""
    return {"root": plan.root.name, "modules": [_module(node) for node in plan.modules]}


def _module(node: ModuleNode) -> dict[str, Any]:
    bindings = list(dict.fromkeys(node.bindings.values()))
    return {
        "name": node.name,
        "is_global": node.is_global,
        "imports": [imported.name for imported in node.imports],
        "exports": sorted(binding.name for binding in node.exported),
        "controllers": [binding.name for binding in bindings if controller_of(binding.token)],
        "providers": [_provider(binding) for binding in bindings],
    }


def _provider(binding: Binding) -> dict[str, Any]:
    return {
        "token": binding.name,
        "kind": _kind(binding),
        "class": binding.label if binding.provider.use_class else None,
        "scope": binding.scope,
        "overridden": binding.overridden,
        "dependencies": [_dependency(need, source) for need, source in binding.edges if source],
    }


def _kind(binding: Binding) -> str:
    provider = binding.provider
    if not binding.autowired:
        return "container"
    if provider.target is None:
        return "value" if provider.has_value else "existing"
    return "class" if provider.use_class else "factory"


def _dependency(need: Need, source: Binding) -> dict[str, Any]:
    parameter = need.parameter.name if need.parameter else None
    return {
        "token": name_of(source.token),
        "module": source.module.name,
        "parameter": parameter,
        "per_run": need.per_run,
    }
