"""A client of a server."""

import time

import orjson

from benchmarks.apps.setup import Setup
from benchmarks.load.connection import Connection, Failure, Response
from benchmarks.load.dialects import Dialect
from benchmarks.load.thread import Answer


class HttpClient:
    def __init__(self, connection: Connection, setup: Setup, dialect: Dialect, stream: bool) -> None:
        self._connection, self._setup, self._dialect, self._stream = connection, setup, dialect, stream

    async def ask(self, thread_id: str, message: str) -> Answer:
        request = self._dialect.request(self._setup, thread_id, message, self._stream)
        asked = time.perf_counter()
        response = await self._connection.send(request)
        if response.status != 200:
            raise Failure(f"`{request.path}` gave {response.status}: {response.body[:300]!r}")
        try:
            return self._read(response, asked)
        except (LookupError, TypeError, ValueError) as error:
            raise Failure(f"`{request.path}` gave no answer: {response.body[-300:]!r}") from error

    def _read(self, response: Response, asked: float) -> Answer:
        if not self._stream:
            return Answer(self._dialect.text(orjson.loads(response.body)), asked, response.ended)
        tokens = list(self._dialect.tokens(response))
        arrivals = list(dict.fromkeys(at for at, text in tokens if text))
        return Answer("".join(text for _, text in tokens), asked, response.ended, arrivals)
