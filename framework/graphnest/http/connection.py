"""Uvicorn's HTTP/1.1 connection, with a limit on what it gathers before any route, and so any auth, sees it."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 256 << 10


class Connection(HttpToolsProtocol):
    """httptools would join a URL, a header or a trailer of any length, in quadratic time."""

    _gathered = 0

    def data_received(self, data: bytes) -> None:
        self._gathered += len(data)
        super().data_received(data)
        if self._gathered > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"A request's URL and headers may have {MAX_HEAD_BYTES >> 10} KB.")

    def on_headers_complete(self) -> None:
        self._gathered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)
