"""The `runtime.context` of a graph that declares a `context_schema`."""

import copy
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from graphnest.errors import Invalid


def graph_context(schema: Any, given: Any) -> Any:
    """The run's own copy. With none given, it is the schema's defaults, or None if the schema requires a field."""
    if schema is None:
        return None if given is None else copy.deepcopy(given)
    fields = {} if given is None else copy.deepcopy(given)
    if not isinstance(fields, dict) or not (is_dataclass(schema) or issubclass(schema, BaseModel)):
        return fields
    try:
        return schema(**fields)
    except (TypeError, ValidationError) as error:
        if given is None:
            return None
        reason = _first_problem(error) if isinstance(error, ValidationError) else str(error)[:200]
        raise Invalid(f"The `context` does not fit `{schema.__name__}`: {reason}.") from None


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"`{'.'.join(map(str, problem['loc']))}`: {problem['msg']}"
