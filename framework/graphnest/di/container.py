"""Compiles a plan into a dependency-injector container."""

import re
from collections import Counter
from functools import partial
from inspect import Parameter
from typing import Any

from dependency_injector import containers, providers

from graphnest.di.bindings import Binding, Need
from graphnest.di.plan import Plan
from graphnest.di.run_scope import PerRun, RunScopes
from graphnest.di.settings import is_settings, load_settings


def compile_container(plan: Plan, scopes: RunScopes) -> containers.DynamicContainer:
    """Each provider is named for its token, or `Module_Token` where that name is not unique."""
    container = containers.DynamicContainer()
    taken = Counter([*dir(container), *(binding.name for binding in plan.bindings)])
    for binding in plan.bindings:
        _wire(binding, scopes)
        name = binding.name if taken[binding.name] == 1 else f"{binding.module.name}_{binding.name}"
        name = re.sub(r"\W+", "_", name).strip("_")
        while name in container.providers:
            name += "_"
        container.set_provider(name, binding.slot)
    return container


def _wire(binding: Binding, scopes: RunScopes) -> None:
    if binding.scope == "run":
        binding.slot = providers.Callable(scopes.built, binding)
    if binding.autowired:
        binding.recipe = _recipe(binding, scopes)
    if binding.recipe is not None:
        # We await and enter things ourselves. In async mode every dependent would turn into a future.
        binding.recipe.disable_async_mode()
        binding.slot.disable_async_mode()


def _recipe(binding: Binding, scopes: RunScopes) -> "providers.Provider[Any]":
    target = binding.provider.target
    if binding.provider.has_value:
        return providers.Object(binding.provider.use_value)
    if target is None:
        return providers.Callable(binding.dependencies[0].slot.__call__)
    if is_settings(target):
        return providers.Callable(load_settings, target)
    recipe = providers.Callable(target)
    for need, source in binding.edges:
        if need.parameter and need.parameter.kind is Parameter.POSITIONAL_ONLY:
            recipe.add_args(_argument(need, source, scopes) if source else providers.Object(need.parameter.default))
        elif need.parameter and source:
            recipe.add_kwargs(**{need.parameter.name: _argument(need, source, scopes)})
    return recipe


def _argument(need: Need, source: Binding, scopes: RunScopes) -> "providers.Provider[Any]":
    return providers.Object(PerRun(partial(scopes.get, source))) if need.per_run else source.slot
