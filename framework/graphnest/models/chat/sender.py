"""Requests to OpenAI's chat path. The SDK writes their address and headers once, instead of for each call."""

from functools import cached_property
from typing import Any

import httpx2
import openai
from openai._models import FinalRequestOptions

from graphnest.models.chat import wire

_PATH = "/chat/completions"


class Sender:
    """It sends what the SDK would. Only a call with headers, a query or a timeout of its own is built anew."""

    def __init__(self, client: openai.AsyncOpenAI) -> None:
        self._client = client
        client.platform_headers()  # Finding them reads files, so it is done here, in a worker thread.

    async def post(self, payload: dict[str, Any]) -> httpx2.Response:
        """The successful response. Its body has been read, unless the payload asks for a stream."""
        body, options = wire.split(payload)
        blank = self._blank(options) if options else self._usual
        pool = self._client._client
        request = httpx2.Request(
            "POST", blank.url, headers=blank.headers, cookies=pool.cookies, content=body, extensions=blank.extensions
        )
        try:
            response = await pool.send(request, stream=bool(payload.get("stream")))
            if response.is_success:
                return response
            await _read_and_close(response)
        except httpx2.RequestError as error:
            raise openai.APIConnectionError(request=request) from error
        raise self._client._make_status_error_from_response(response)

    @cached_property
    def _usual(self) -> httpx2.Request:
        return self._blank({})

    def _blank(self, options: dict[str, Any]) -> httpx2.Request:
        asked = FinalRequestOptions.construct(method="post", url=_PATH, **options)
        request = self._client._build_request(asked)
        request.headers.pop("content-length", None)
        if "cookie" not in self._client._build_headers(asked):  # Those that a server set will change and expire.
            request.headers.pop("cookie", None)
        return request


async def _read_and_close(response: httpx2.Response) -> None:
    try:
        await response.aread()
    finally:
        await response.aclose()
