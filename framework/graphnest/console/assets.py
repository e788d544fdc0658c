"""The console's files, as the wheel ships them."""

from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from graphnest.errors import NotFound

_FOLDER = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    media_type: str
    etag: str


class Assets:
    """They are read at the first request. A name is only ever a key, so no request reaches the file system."""

    def get(self, name: str) -> Asset:
        if (asset := self._by_name.get(name)) is None:
            raise NotFound("The console has no such file.")
        return asset

    @cached_property
    def _by_name(self) -> dict[str, Asset]:
        paths = (path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA_TYPES)
        return {path.relative_to(_FOLDER).as_posix(): _read(path) for path in paths}


def _read(path: Path) -> Asset:
    content = path.read_bytes()
    return Asset(content, _MEDIA_TYPES[path.suffix], f'"{sha256(content).hexdigest()[:24]}"')
