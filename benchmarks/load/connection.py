"""A kept HTTP/1.1 connection that only notes when bytes come. Parsing waits until the response has ended."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, cast

import httptools
import orjson


class Failure(Exception):
    """A contestant did not start, did not answer, or answered wrongly."""


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes
    headers: Mapping[str, str]

    def __bytes__(self) -> bytes:
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        head = f"POST {self.path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(self.body)}\r\n{headers}\r\n"
        return head.encode() + self.body


@dataclass
class Response:
    status: int = 0
    parts: list[tuple[float, bytes]] = field(default_factory=list)
    """The body, with the time of the read that brought each part."""
    ended: float = 0

    @property
    def body(self) -> bytes:
        return b"".join(part for _, part in self.parts)

    def events(self) -> Iterator[tuple[float, bytes, Any]]:
        """The time, name and data of each server-sent event."""
        rest, name = b"", b""
        for at, part in self.parts:
            *lines, rest = (rest + part).split(b"\n")
            for line in lines:
                if line.startswith(b"event:"):
                    name = line[6:].strip()
                elif line.startswith(b"data:"):
                    yield at, name, orjson.loads(line[5:].strip() or b"null")


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._response = Response()
        self._done: asyncio.Future[Response] | None = None
        self._now = 0.0

    @classmethod
    async def open(cls, port: int) -> Self:
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    async def send(self, request: Request) -> Response:
        if self._transport.is_closing():
            raise Failure("The server closed a kept connection.")
        self._response, self._done = Response(), asyncio.get_running_loop().create_future()
        self._transport.write(bytes(request))
        return await self._done

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._done and not self._done.done():
            self._done.set_exception(Failure("The server closed the connection before its response ended."))

    def data_received(self, data: bytes) -> None:
        self._now = time.perf_counter()
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._response.parts.append((self._now, body))

    def on_message_complete(self) -> None:
        self._response.status, self._response.ended = self._parser.get_status_code(), self._now
        if self._done and not self._done.done():
            self._done.set_result(self._response)
