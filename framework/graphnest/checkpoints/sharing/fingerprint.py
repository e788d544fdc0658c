"""Tells at C speed whether plain data has changed."""

from hashlib import sha256
from pickle import HIGHEST_PROTOCOL, Pickler, PicklingError
from types import SimpleNamespace
from typing import Any, NoReturn


class _PlainPickler(Pickler):
    """Unlike MessagePack, it tells every built-in type from the others. What it writes is only ever hashed."""

    def reducer_override(self, obj: Any) -> NoReturn:
        raise PicklingError


def fingerprint(value: Any) -> bytes | None:
    """Equal fingerprints mean equal values of equal types. None if `value` holds anything but exact built-ins."""
    digest = sha256()
    try:
        _PlainPickler(SimpleNamespace(write=digest.update), HIGHEST_PROTOCOL).dump(value)
    except (PicklingError, RecursionError):
        return None
    return digest.digest()
