"""Builds pydantic-settings classes, and reports their failures by variable."""

from collections.abc import Mapping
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
        problems = "; ".join(_problem(cls, detail) for detail in error.errors())
        # Not chained: pydantic's own text quotes the input, which may be a credential.
        raise BuildError(f"Cannot build `{cls.__name__}`: {problems}.", "Correct it in the environment.") from None


def _problem(cls: type[BaseSettings], detail: Mapping[str, Any]) -> str:
    if not detail["loc"]:
        return str(detail["msg"])
    field = str(detail["loc"][0])
    prefix = cls.model_config.get("env_prefix", "") if field in cls.model_fields else ""
    variable = prefix + field if cls.model_config.get("case_sensitive") else (prefix + field).upper()
    return f"`{variable}` is not set" if detail["type"] == "missing" else f"`{variable}` is invalid ({detail['msg']})"
