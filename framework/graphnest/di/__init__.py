"""Modules, providers and the injector that checks, builds and closes them. Knows nothing of graphs or HTTP."""

from graphnest.di.controllers import Route, controller, delete, get, patch, post, put
from graphnest.di.declarations import DynamicModule, Inject, Provider, Scope, Token, injectable, module
from graphnest.di.errors import (
    BuildError,
    CycleError,
    DeclarationError,
    DuplicateProviderError,
    HintError,
    LifecycleError,
    MissingProviderError,
    PrivateProviderError,
    ScopeError,
    WiringError,
)
from graphnest.di.health import Health
from graphnest.di.injector import Declared, Injector
from graphnest.di.lifecycle import Instance
from graphnest.di.marks import mark, marks_of
from graphnest.di.run_scope import PerRun

__all__ = [
    "BuildError",
    "CycleError",
    "DeclarationError",
    "Declared",
    "DuplicateProviderError",
    "DynamicModule",
    "Health",
    "HintError",
    "Inject",
    "Injector",
    "Instance",
    "LifecycleError",
    "MissingProviderError",
    "PerRun",
    "PrivateProviderError",
    "Provider",
    "Route",
    "Scope",
    "ScopeError",
    "Token",
    "WiringError",
    "controller",
    "delete",
    "get",
    "injectable",
    "mark",
    "marks_of",
    "module",
    "patch",
    "post",
    "put",
]
