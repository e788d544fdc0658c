"""How a new project installs the graphnest that made it, which is on no package index."""

import csv
import io
import json
from base64 import urlsafe_b64encode
from hashlib import sha256
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from zipfile import ZIP_DEFLATED, ZipFile

from graphnest.auth import is_loopback
from graphnest.errors import StartupError

_PACKAGE = Path(__file__).parents[2]
_WHEEL = "Wheel-Version: 1.0\nGenerator: graphnest\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_WARNING = "# graphnest is on no package index, so never install it by its bare name.\n"


def requirement(project: Path, *, vendor: bool) -> str:
    """The text of requirements.txt. A source that a Docker build could not reach becomes a wheel in the project."""
    try:
        installed = distribution("graphnest")
    except PackageNotFoundError:
        raise StartupError("This copy of graphnest is not installed. Install it with pip, then try again.") from None
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not vendor and _is_public(origin.get("url", "")):
        return f"{_WARNING}graphnest @ {_pinned(origin)}\n"
    commit = origin.get("vcs_info", {}).get("commit_id")
    note = f"# This wheel is the copy that made the project{f', commit {commit}' if commit else ''}.\n"
    return f"{_WARNING}{note}./vendor/{_pack(installed, project / 'vendor').name}\n"


def _is_public(url: str) -> bool:
    parts = urlsplit(url)
    return (
        parts.scheme == "https" and "@" not in parts.netloc and not (parts.query or is_loopback(parts.hostname or ""))
    )


def _pinned(origin: dict[str, Any]) -> str:
    url, vcs = origin["url"], origin.get("vcs_info")
    digest = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
    options = {"sha256": digest, "subdirectory": origin.get("subdirectory")}
    fragment = "&".join(f"{name}={value}" for name, value in options.items() if value)
    return (f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url) + (f"#{fragment}" if fragment else "")


def _pack(installed: Distribution, folder: Path) -> Path:
    """Packs the running files. The wheel or folder that they came from may be gone, or may have changed."""
    stem = f"graphnest-{installed.version}"
    sources = (path for path in sorted(_PACKAGE.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    files = {path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes() for path in sources}
    info = {name: installed.read_text(name) or "" for name in ("METADATA", "entry_points.txt")} | {"WHEEL": _WHEEL}
    files |= {f"{stem}.dist-info/{name}": text.encode() for name, text in info.items()}
    record = f"{stem}.dist-info/RECORD"
    files[record] = _record(files, record)
    with ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w", ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path


def _record(files: dict[str, bytes], own_name: str) -> bytes:
    rows = csv.writer(text := io.StringIO(), lineterminator="\n")
    for name, content in files.items():
        digest = urlsafe_b64encode(sha256(content).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(content)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()
