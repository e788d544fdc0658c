"""A request whose JSON is measured before it is parsed. Bytes alone do not bound memory: `{},` grows 25 times."""

import json
import re
from collections.abc import AsyncGenerator
from itertools import accumulate
from typing import Any, NoReturn

from fastapi import Request

from graphnest.errors import Invalid, TooLarge

MAX_VALUES = 500_000
MAX_DEPTH = 200
MAX_WIDE_BYTES = 24 << 20
"""One character outside ASCII makes Python keep its whole string at up to four bytes a character, in every copy."""
_WIDE_ESCAPE = re.compile(rb"\\u(?!00[0-7])")
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class BoundedRequest(Request):
    def __init__(self, request: Request, max_bytes: int) -> None:
        super().__init__(request.scope, request.receive)
        self._max_bytes = max_bytes

    async def stream(self) -> AsyncGenerator[bytes]:
        """Every way of reading the body ends here. A declared length past the limit is refused unread."""
        declared, size = self.headers.get("content-length", ""), 0
        self._check(int(declared[:20]) if declared.isascii() and declared.isdigit() else 0)
        async for chunk in super().stream():
            self._check(size := size + len(chunk))
            yield chunk

    def _check(self, size: int) -> None:
        if size > self._max_bytes:
            raise TooLarge(f"The body is larger than {self._max_bytes / 2**20:g} MB.")

    async def json(self) -> Any:
        return json.loads(await json_bytes(self), parse_constant=_no_constant)


async def json_bytes(request: Request) -> bytes:
    """The body, for a JSON parser, unless it would be too large or too deep once parsed."""
    body = await request.body()
    if len(body) > MAX_VALUES or _containers(body) > MAX_DEPTH:
        _measure(body)
    return body


def _no_constant(name: str) -> NoReturn:
    """Python's parser takes these, and they would come back as `null`."""
    raise Invalid(f"The body holds `{name}`, which is not JSON. Send a finite number, or `null`.")


def _measure(body: bytes) -> None:
    if not json.detect_encoding(body).startswith("utf-8"):
        raise Invalid("The body is not UTF-8.")
    most_quotes = 4 * MAX_VALUES  # Each value may be a string, with a key. Any further strings count as structure.
    parts = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes)
    structure = b"".join(parts[::2])
    if structure.count(b",") + _containers(structure) > MAX_VALUES:
        raise TooLarge(f"The body holds more than {MAX_VALUES:,} JSON values. Send bulk data as text.")
    steps = memoryview(structure.translate(_STEPS, _NOT_BRACKETS)[: 2 * MAX_VALUES]).cast("b")
    if max(accumulate(steps), default=0) > MAX_DEPTH:
        raise Invalid(f"The body is nested too deeply: the limit is {MAX_DEPTH} levels.")
    if len(body) > MAX_WIDE_BYTES and _wide_bytes(body, parts[1::2]) > MAX_WIDE_BYTES:
        raise TooLarge(f"The strings that are not plain ASCII may have {MAX_WIDE_BYTES >> 20} MB together.")


def _containers(text: bytes) -> int:
    return text.count(b"[") + text.count(b"{")


def _wide_bytes(body: bytes, strings: list[bytes]) -> int:
    """The escapes that `strings` have lost are charged too."""
    if not (wide := sum(len(each) for each in strings if not each.isascii() or _WIDE_ESCAPE.search(each))):
        return 0
    return wide + len(body) - sum(map(len, strings))
