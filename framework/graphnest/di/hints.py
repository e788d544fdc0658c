"""Reads what a class or factory needs from its type hints."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from inspect import Parameter
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from graphnest.di.bindings import Need
from graphnest.di.declarations import Inject
from graphnest.di.errors import DeclarationError, HintError, name_of
from graphnest.di.run_scope import PerRun
from graphnest.di.settings import is_settings


def needs_of(target: Callable[..., Any]) -> list[Need]:
    """One need for each named parameter. Settings classes read the environment, and need nothing."""
    if is_settings(target):
        return []
    if inspect.isabstract(target) or getattr(target, "_is_protocol", False):
        raise DeclarationError(
            f"Cannot build `{name_of(target)}`: it is abstract.",
            f"Implement its abstract methods, or bind a class: `Provider({name_of(target)}, use_class=...)`.",
        )
    return [_need(target, parameter) for parameter in _parameters(target)]


def return_hint(function: Callable[..., Any]) -> object:
    return _evaluate(function, "return", getattr(function, "__annotations__", {}).get("return"))


def _parameters(target: Callable[..., Any]) -> list[Parameter]:
    try:
        parameters = inspect.signature(_past_protocols(target)).parameters.values()
    except ValueError:
        return []  # Built-ins such as `dict` publish no signature.
    given = target.keywords if isinstance(target, functools.partial) else {}
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return [parameter for parameter in parameters if parameter.kind not in variadic and parameter.name not in given]


def _past_protocols(target: Any) -> Any:
    """In `class Impl(SomeProtocol, Base)`, the protocol's placeholder `__init__` hides the one that will run."""
    owners = [base for base in getattr(target, "__mro__", ()) if "__init__" in vars(base)]
    real = [base for base in owners if getattr(vars(base)["__init__"], "__module__", None) != "typing"]
    return target if real[:1] == owners[:1] else real[0]


def _need(target: Callable[..., Any], parameter: Parameter) -> Need:
    if parameter.annotation is not Parameter.empty:
        return _interpret(_evaluate(target, parameter.name, parameter.annotation), parameter)
    if parameter.default is not Parameter.empty:
        return Need(Parameter.empty, parameter)  # No provider has this token, so the default stands.
    raise HintError(
        f"Cannot build `{name_of(target)}`: its parameter `{parameter.name}` has no type hint.",
        "Annotate it with the type to inject, or give it a default. A lambda cannot be annotated: use `def`.",
    )


def _evaluate(target: Callable[..., Any], name: str, hint: object) -> Any:
    """Evaluates one hint alone, so that a failure names its parameter and the return hint does not matter."""
    if isinstance(hint, type):
        return hint
    holder = SimpleNamespace(__annotations__={name: hint})
    try:
        return get_type_hints(holder, _namespace(target, name), {}, include_extras=True)[name]
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        raise HintError(
            f"Cannot build `{name_of(target)}`: the hint of its parameter `{name}: {name_of(hint)}` "
            f"cannot be evaluated ({error}).",
            "Import or define that type at the top level of the file, not under `TYPE_CHECKING` or in a function.",
        ) from None


def _namespace(target: Any, name: str) -> dict[str, Any]:
    """The globals of the file in which the parameter was written, which for an inherited one is a base's."""
    if isinstance(target, functools.partial):
        return _namespace(target.func, name)
    if not isinstance(target, type):
        function = inspect.unwrap(target if inspect.isroutine(target) else type(target).__call__)
        return getattr(function, "__globals__", {})
    initializer = inspect.unwrap(inspect.getattr_static(_past_protocols(target), "__init__"))
    if dataclasses.is_dataclass(target) and inspect.isfunction(initializer):
        owner = next((base for base in target.__mro__ if name in vars(base).get("__annotations__", {})), target)
        if owner.__module__ != initializer.__module__ and initializer.__code__.co_filename == "<string>":
            return vars(sys.modules[owner.__module__])
    return getattr(initializer, "__globals__", {})


def _interpret(hint: Any, parameter: Parameter) -> Need:
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, dataclasses.InitVar):
        return _interpret(hint.type, parameter)
    if origin is PerRun:
        return dataclasses.replace(_interpret(arguments[0], parameter), per_run=True)
    if origin is Annotated:
        need = _interpret(arguments[0], parameter)
        named = [extra.token for extra in arguments[1:] if isinstance(extra, Inject)]
        return dataclasses.replace(need, token=named[-1]) if named else need
    if origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        return _interpret(next(argument for argument in arguments if argument is not NoneType), parameter)
    return Need(hint, parameter)
