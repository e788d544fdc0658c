"""Server-sent events from chunks of bytes."""

from collections.abc import Iterator


class EventReader:
    """`last_id` and `retry_seconds` say where and when to resume a stream that ended early."""

    def __init__(self) -> None:
        self.last_id: str | None = None
        self.retry_seconds = 1.0
        self.pending_bytes = 0
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def restart(self) -> None:
        """Drop the part of an event that a broken stream left behind."""
        self._line, self._data, self.pending_bytes = [], [], 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each event that `chunk` completes."""
        lines = (chunk.removeprefix(b"\n") if self._after_return else chunk).splitlines(keepends=True)
        self._after_return = chunk.endswith(b"\r")
        for piece in lines:
            self._line.append(piece)
            self.pending_bytes += len(piece)
            if piece.endswith((b"\n", b"\r")):
                line, self._line = b"".join(self._line).rstrip(b"\r\n"), []
                if data := self._take(line):
                    yield data

    def _take(self, line: bytes) -> bytes | None:
        if not line:
            data = b"\n".join(self._data)
            self.restart()
            return data
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
        elif field == b"id":
            self.last_id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit():
            self.retry_seconds = int(value[:9]) / 1000
        return None
