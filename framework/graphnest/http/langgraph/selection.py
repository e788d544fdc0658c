"""`select` and `extract`: the parts of a reply that a client asks for."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from graphnest.context import to_plain

JsonPath = Annotated[
    str, Field(max_length=500, pattern=r"^(values|metadata|config|interrupts)(\.[^.\[\]]+|\[-?\d{1,9}\])*$")
]
StateField = Annotated[
    str, Field(pattern=r"^(values(\..+)?|next|tasks|checkpoint|metadata|created_at|parent_checkpoint|interrupts)$")
]
_STEP = re.compile(r"\[(-?\d+)\]|([^.\[\]]+)")


def selected(whole: dict[str, Any], fields: Sequence[str]) -> dict[str, Any]:
    """All of it if no field is named. `values.name` selects one key of the state."""
    if not fields:
        return whole
    result = {name: whole.get(name) for name in fields if "." not in name}
    keys = [name.partition(".")[2] for name in fields if "." in name]
    if keys and "values" not in result:
        values = whole["values"] if isinstance(whole["values"], Mapping) else {}
        result["values"] = {key: values[key] for key in keys if key in values}
    return result


def extracted(whole: dict[str, Any], paths: Mapping[str, str]) -> dict[str, Any]:
    """The value at each path, or None."""
    plain = to_plain(whole)
    return {name: _at(plain, path) for name, path in paths.items()}


def _at(value: Any, path: str) -> Any:
    for index, key in _STEP.findall(path):
        if key:
            value = value.get(key) if isinstance(value, dict) else None
        else:
            value = value[int(index)] if isinstance(value, list) and -len(value) <= int(index) < len(value) else None
    return value
