"""Typed settings from `GRAPHNEST_*` variables. Each feature declares its own subclass of `EnvSettings`."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from graphnest.config.environment import Environment
from graphnest.config.problems import nearest, sentence
from graphnest.errors import StartupError

PREFIX = "GRAPHNEST_"
# Besides the tests' own, the variables that Kubernetes injects for a Service whose name starts with "graphnest".
_NOT_SETTINGS = re.compile(rf"{PREFIX}(TEST_.*|(.*_)?(SERVICE_HOST|SERVICE_PORT(_.*)?|PORT_\d+_(TCP|UDP)(_.*)?))")


class EnvSettings(BaseSettings):
    """Field `some_name` is read from `GRAPHNEST_SOME_NAME`, as `Environment` finds it; arguments win over both.

    A list is written with commas or as JSON. A bad value raises `StartupError`, which names the variable.
    """

    model_config = SettingsConfigDict(env_prefix=PREFIX, hide_input_in_errors=True, allow_inf_nan=False)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise StartupError("\n".join(_explain(type(self), problem) for problem in error.errors())) from None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, _EnvironmentSource(settings_cls)


class _EnvironmentSource(EnvSettingsSource):
    def _load_env_vars(self) -> Mapping[str, str | None]:
        return {name.lower(): value for name, value in Environment().starting_with("").items()}

    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        if NoDecode in field.metadata:
            return value
        try:
            if value.startswith(("[", "{")):
                return json.loads(value)
        except ValueError:
            pass  # `[::1]:8000` starts like JSON. For a field that needs JSON, validation names the variable.
        return [item.strip() for item in value.split(",") if item.strip()]


def check_unknown_variables(settings_classes: Iterable[type[BaseSettings]]) -> None:
    """Raise `StartupError` for each `GRAPHNEST_*` variable that none of the classes declares."""
    known = {name for cls in settings_classes for field in cls.model_fields for name in _variables(cls, field)}
    environment = Environment()
    problems = [
        f"{environment.describe(name)} is not a setting of this service. {_advice(name, known)}"
        for name, value in sorted(environment.starting_with(PREFIX).items())
        if name not in known and not _belongs_to_others(name, value)
    ]
    if problems:
        raise StartupError("\n".join(problems))


def _belongs_to_others(name: str, value: str) -> bool:
    return bool(_NOT_SETTINGS.fullmatch(name)) or (name.endswith("_PORT") and value.startswith("tcp://"))


def _advice(name: str, known: set[str]) -> str:
    # The shared prefix would make any two names look alike.
    ours = [variable.removeprefix(PREFIX) for variable in known if variable.startswith(PREFIX)]
    match = nearest(name.removeprefix(PREFIX), ours)
    return f"Did you mean `{PREFIX}{match}`?" if match else "Remove it."


def _variables(cls: type[BaseSettings], field_name: str) -> list[str]:
    """The names that a field is read from, the preferred one first."""
    field = cls.model_fields.get(field_name)
    if field is None:  # Pydantic reports a field that has an alias by that alias.
        return [field_name.upper()]
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    names = [alias for alias in aliases if isinstance(alias, str)]
    return [name.upper() for name in names or [cls.model_config.get("env_prefix", "") + field_name]]


def _explain(cls: type[BaseSettings], problem: ErrorDetails) -> str:
    if not problem["loc"]:
        return sentence(problem)
    field_name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
        return f"`{cls.__name__}` has no setting `{field_name}`."
    variable = Environment().describe(_variables(cls, field_name)[0])
    if problem["type"] == "missing" and len(problem["loc"]) == 1:
        return f"{variable} is not set. Set it in the environment or in `.env`."
    return f"{variable} is not valid: {sentence(problem)}"
