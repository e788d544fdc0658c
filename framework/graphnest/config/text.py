"""Reading the small text files that configure a service."""

from pathlib import Path

from graphnest.errors import StartupError

MAX_FILE_BYTES = 4 * 1024 * 1024


def read_text(path: Path) -> str:
    """The file as UTF-8, without a byte order mark and with `\\n` line ends, or a `StartupError` that names it."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise StartupError(f"`{path}` is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for configuration.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise StartupError(f"`{path}` cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    if "\0" in text:  # UTF-16 without a mark decodes, with a NUL beside each letter.
        raise _not_utf8(path)
    return text


def _not_utf8(path: Path) -> StartupError:
    return StartupError(f"`{path}` is not UTF-8 text. Save it again as UTF-8.")
