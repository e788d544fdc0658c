"""Common value types, each with a plain form that fixed code turns back."""

import ipaddress
import pathlib
import re
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, Final, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyHttpUrl, AnyUrl, HttpUrl

from graphnest.checkpoints.codec.trees import Refusal


class ValueType(NamedTuple):
    flatten: Callable[[Any], Any]
    restore: Callable[[Any], Any]


def _flatten_clock(value: datetime | time) -> list[Any]:
    zone = value.tzinfo
    if zone is not None and not isinstance(zone, timezone | ZoneInfo):
        offset = value.utcoffset()
        zone = None if offset is None else timezone(offset)
    return [value.replace(tzinfo=None).isoformat(), zone, value.fold]


def _clock(cls: Any) -> ValueType:
    return ValueType(_flatten_clock, lambda plain: cls.fromisoformat(plain[0]).replace(tzinfo=plain[1], fold=plain[2]))


def _zone_key(zone: ZoneInfo) -> str:
    if not zone.key:
        raise Refusal("`zoneinfo.ZoneInfo` was read from a file and has no key")
    return zone.key


def _flatten_array(array: Any) -> list[Any]:
    if array.dtype.hasobject or array.dtype.names:
        raise Refusal("`numpy.ndarray` holds objects or records")
    return [array.dtype.str, list(array.shape), array.tobytes()]


def _restore_array(plain: list[Any]) -> Any:
    import numpy

    return numpy.frombuffer(plain[2], dtype=plain[0]).reshape(plain[1]).copy()


_FROM_TEXT: Final = (
    UUID,
    Decimal,
    AnyUrl,
    AnyHttpUrl,
    HttpUrl,
    pathlib.Path,
    pathlib.PurePosixPath,
    pathlib.PureWindowsPath,
    ipaddress.IPv4Address,
    ipaddress.IPv4Interface,
    ipaddress.IPv4Network,
    ipaddress.IPv6Address,
    ipaddress.IPv6Interface,
    ipaddress.IPv6Network,
)

# Keyed by top-level package and class name, so that numpy need not be imported to recognise its arrays.
VALUE_TYPES: Final[dict[str, ValueType]] = {
    "builtins.int": ValueType(hex, lambda plain: int(plain, 16)),
    "builtins.tuple": ValueType(list, tuple),
    "builtins.set": ValueType(list, set),
    "builtins.frozenset": ValueType(list, frozenset),
    "builtins.bytearray": ValueType(bytes, bytearray),
    "collections.deque": ValueType(lambda value: [list(value), value.maxlen], lambda plain: deque(*plain)),
    "datetime.datetime": _clock(datetime),
    "datetime.time": _clock(time),
    "datetime.date": ValueType(date.isoformat, date.fromisoformat),
    "datetime.timedelta": ValueType(lambda v: [v.days, v.seconds, v.microseconds], lambda plain: timedelta(*plain)),
    "datetime.timezone": ValueType(lambda value: list(value.__getinitargs__()), lambda plain: timezone(*plain)),
    "zoneinfo.ZoneInfo": ValueType(_zone_key, ZoneInfo),
    "re.Pattern": ValueType(lambda value: [value.pattern, value.flags], lambda plain: re.compile(*plain)),
    "numpy.ndarray": ValueType(_flatten_array, _restore_array),
    **{f"{cls.__module__.partition('.')[0]}.{cls.__name__}": ValueType(str, cls) for cls in _FROM_TEXT},
}


def value_type_of(cls: type) -> str | None:
    """The name of the nearest value type that `cls` is or extends."""
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__)
    return next((name for name in names if name in VALUE_TYPES), None)
