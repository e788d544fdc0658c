"""A method's hints and docstring as a tool's schema."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from graphnest.errors import StartupError
from graphnest.tools.arguments import bad_arguments

_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:(?:[ \t]+.*)?(?:\n|\Z))+)", re.MULTILINE)
_ARGUMENT = re.compile(r"^(\w+)(?: *\(.*?\))?:(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


class Signature:
    """A docstring's `Args:` section describes the parameters, and the rest of it the tool."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.description, notes = _read_docstring(inspect.getdoc(method) or "")
        self._parameters = inspect.signature(method).parameters
        try:
            self._model = self._build_model(get_type_hints(method, include_extras=True))
            self.schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except (NameError, TypeError, PydanticUserError) as error:
            reason = str(error).splitlines()[0]
            raise StartupError(f"The tool `{method.__qualname__}` cannot be described to a model: {reason}") from None
        del self.schema["title"]
        for name in notes.keys() & self.schema["properties"].keys():
            self.schema["properties"][name].setdefault("description", notes[name])

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments for the method, in its own types, or `Invalid`."""
        try:
            values = self._model.model_validate(arguments)
        except ValidationError as error:
            raise bad_arguments((problem["loc"], problem["msg"]) for problem in error.errors()) from None
        return {name: getattr(values, f"field{index}") for index, name in enumerate(self._parameters)}

    def _build_model(self, hints: dict[str, Any]) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(self._parameters.items()):
            if name not in hints or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"make `{name}` a named parameter with a type hint.")
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under an alias a parameter may have a name that Pydantic reserves, such as `schema` or `model_config`.
            fields[f"field{index}"] = (Annotated[hints[name], Field(alias=name)], default)
        return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    if (section := _ARGS_SECTION.search(text)) is None:
        return text, {}
    notes = {name: " ".join(note.split()) for name, note in _ARGUMENT.findall(textwrap.dedent(section[1]))}
    return (text[: section.start()] + text[section.end() :]).strip(), notes
