"""The directory of YAML files that configure a service."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails

from graphnest.config.environment import Environment
from graphnest.config.problems import nearest, sentence
from graphnest.config.settings import EnvSettings
from graphnest.config.yaml_file import YamlFile
from graphnest.errors import StartupError

ModelT = TypeVar("ModelT", bound=BaseModel)
MAX_REPORTED_PROBLEMS = 20


class ConfigSettings(EnvSettings):
    config_dir: Path = Path("config")


class ConfigDir:
    """Reads `<path>/<name>.yaml`. Every file is optional, and so is the directory unless it was named."""

    def __init__(self, settings: ConfigSettings) -> None:
        self.path = settings.config_dir.expanduser()
        if "config_dir" in settings.model_fields_set and not self.path.is_dir():
            variable = Environment().describe("GRAPHNEST_CONFIG_DIR")
            raise StartupError(f"{variable} names `{self.path}`, which is not a directory. Create it, or unset that.")

    def find(self, name: str) -> Path | None:
        """The file `<name>.yaml` or `<name>.yml`, in any letter case, so that Linux finds what macOS does."""
        wanted = {f"{name}.yaml".lower(), f"{name}.yml".lower()}
        found = sorted(path for path in self.path.glob("*") if path.name.lower() in wanted)
        if len(found) > 1:
            raise StartupError(f"Both `{found[0]}` and `{found[1]}` exist. Keep one of them.")
        return found[0] if found else None

    def load(self, name: str, model: type[ModelT]) -> ModelT:
        """The file as a `model`, or the model's defaults if there is no file. `${VAR}` is left as it is.

        A key that the model does not declare is refused, at any depth, unless that model has `extra="allow"`.
        Every mistake raises `StartupError` with the file, line and key.
        """
        path = self.find(name)
        file = YamlFile(path) if path else None
        data = _without_empty_sections(file.data, model) if file else {}
        try:
            return _validate(model, data)
        except ValidationError as error:
            problems = error.errors()[:MAX_REPORTED_PROBLEMS]
            absent = f"`{self.path / name}.yaml` does not exist"
            lines = [_explain(file, model, it) if file else f"{absent}: {_complaint(model, it)}" for it in problems]
            raise StartupError("\n".join(lines)) from None


def _without_empty_sections(data: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """A section whose lines are all commented out reads as null, and means "nothing here"."""
    return {key: value for key, value in data.items() if value is not None or key not in model.model_fields}


def _validate(model: type[ModelT], data: dict[str, Any]) -> ModelT:
    """Forbidding extra keys at the call reaches nested models, but also overrules those that allow them."""
    try:
        return model.model_validate(data, extra="forbid")
    except ValidationError as error:
        if not any(nested.model_config.get("extra") == "allow" for nested in _models_in(model, set())):
            raise
        loaded = model.model_validate(data)
        if dropped := [problem for problem in error.errors() if _was_dropped(loaded, problem)]:
            details = [InitErrorDetails(type="extra_forbidden", loc=problem["loc"], input=None) for problem in dropped]
            raise ValidationError.from_exception_data(model.__name__, details) from None
        return loaded


def _was_dropped(loaded: BaseModel, problem: ErrorDetails) -> bool:
    """Whether the problem is an extra key that its model ignored instead of keeping."""
    if problem["type"] != "extra_forbidden":
        return False
    holder: Any = loaded
    for part in problem["loc"][:-1]:
        if isinstance(holder, BaseModel):
            holder = getattr(holder, str(part), None)
        elif isinstance(holder, dict):
            holder = holder.get(part)
        else:
            holder = holder[part] if isinstance(holder, list | tuple) and isinstance(part, int) else None
    return isinstance(holder, BaseModel) and holder.model_extra is None


def _models_in(annotation: Any, seen: set[type[BaseModel]]) -> Iterator[type[BaseModel]]:
    nested = get_args(annotation)
    if not nested and isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in seen:
        seen.add(annotation)
        yield annotation
        nested = tuple(field.annotation for field in annotation.model_fields.values())
    for argument in nested:
        yield from _models_in(argument, seen)


def _explain(file: YamlFile, model: type[BaseModel], problem: ErrorDetails) -> str:
    key, line = file.locate(problem["loc"][:-1] if problem["type"] == "missing" else problem["loc"])
    place = f"`{file.path}`, line {line}, at `{key}`" if key else f"`{file.path}`"
    return f"{place}: {_complaint(model, problem)}"


def _complaint(model: type[BaseModel], problem: ErrorDetails) -> str:
    if problem["type"] == "missing":
        return f"the key `{problem['loc'][-1]}` is required."
    if problem["type"] == "extra_forbidden":
        key = str(problem["loc"][-1])
        known = {name for nested in _models_in(model, set()) for name in nested.model_fields}
        if key in known:
            return "this key does not belong here. Check its indentation."
        match = nearest(key, known)
        return f"unknown key. Did you mean `{match}`?" if match else "unknown key."
    if problem["type"] == "string_type" and isinstance(problem["input"], int | float):
        return "expected text. Put the value in quotes."
    return sentence(problem)
