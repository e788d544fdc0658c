"""Builds pydantic-settings classes, and reports their failures by variable."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeGuard

from pydantic import ValidationError
from pydantic_settings import BaseSettings

from graphnest.di.errors import BuildError


def is_settings(target: object) -> TypeGuard[type[BaseSettings]]:
    return isinstance(target, type) and BaseSettings in target.__mro__


def load_settings(cls: type[BaseSettings]) -> BaseSettings:
    try:
        return cls()
    except ValidationError as error:
        problems = without_inputs(error, partial(_variable, cls))
        raise BuildError(f"Cannot build `{cls.__name__}`: {problems}.", "Correct it in the environment.") from None


def without_inputs(error: ValidationError, name: Callable[[str], str] = str) -> str:
    """Says what is wrong. Pydantic's own text quotes the input, which may be a credential: never chain the error."""
    return "; ".join(_problem(detail, name) for detail in error.errors())


def _problem(detail: Mapping[str, Any], name: Callable[[str], str]) -> str:
    if not detail["loc"]:
        return str(detail["msg"])
    field, *inside = map(str, detail["loc"])
    where = f"`{name(field)}`" + (f" at `{'.'.join(inside)}`" if inside else "")
    return f"{where} is not set" if detail["type"] == "missing" else f"{where} is invalid ({detail['msg']})"


def _variable(cls: type[BaseSettings], field: str) -> str:
    """Errors are located by alias where a field has one, and an alias takes no prefix."""
    variable = cls.model_config.get("env_prefix", "") + field if field in cls.model_fields else field
    return variable if cls.model_config.get("case_sensitive") else variable.upper()
