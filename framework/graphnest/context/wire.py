"""Values as the JSON that callers receive."""

import base64
import dataclasses
import json
from collections import deque
from collections.abc import Mapping
from typing import Any

import orjson
from langchain_core.messages import BaseMessage
from langgraph.types import Send
from pydantic import BaseModel

_OPTIONS = orjson.OPT_NON_STR_KEYS


def to_json(value: Any, *, sort_keys: bool = False) -> bytes:
    """Encode anything that a graph may hold. Objects with no JSON form become their text."""
    try:
        return orjson.dumps(value, _plain, _OPTIONS | orjson.OPT_SORT_KEYS if sort_keys else _OPTIONS)
    except orjson.JSONEncodeError:
        # Huge integers and lone surrogates are valid JSON, but only the slower encoder writes them.
        return json.dumps(value, default=_plain, separators=(",", ":"), sort_keys=sort_keys, skipkeys=True).encode()


def to_plain(value: Any) -> Any:
    """The dicts, lists and scalars that a caller would read."""
    return json.loads(to_json(value))


def _plain(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        return {**value.__dict__, **value.__pydantic_extra__} if value.__pydantic_extra__ else value.__dict__
    if isinstance(value, BaseModel):
        return value.model_dump(warnings=False)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, set | frozenset | deque | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, Send):
        return {"node": value.node, "input": value.arg}
    if isinstance(value, BaseException):
        return {"error": type(value).__name__, "message": str(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # orjson's own option for NumPy values would import NumPy.
    return value.tolist() if type(value).__module__ == "numpy" else str(value)
