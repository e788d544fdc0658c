"""What a failed command prints."""

import sysconfig
import traceback
from pathlib import Path

from graphnest.errors import GraphnestError, StartupError

_NOT_THE_USERS = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<",
)


def explain(error: BaseException) -> str:
    """One message for a mistake that we know. A traceback shows only where the user's own code failed."""
    if isinstance(error, StartupError | GraphnestError):
        cause = _users_traceback(error.__cause__) if error.__cause__ else ""
        return f"{cause}{error}"
    if own := _users_traceback(error):
        return own.rstrip()
    if isinstance(error, OSError) and error.filename:
        return f"`{error.filename}`: {error.strerror}."
    return "".join(traceback.format_exception(error)).rstrip()


def _users_traceback(error: BaseException) -> str:
    """The traceback from the user's first frame on, or nothing if there is no such frame."""
    report = traceback.TracebackException.from_exception(error)
    first = next((at for at, frame in enumerate(report.stack) if _is_the_users(frame.filename)), None)
    if first is None and not isinstance(error, SyntaxError):
        return ""
    del report.stack[:first]  # A syntax error may keep no frame, as it names its own file and line.
    return "".join(report.format())


def _is_the_users(filename: str) -> bool:
    return not filename.startswith(_NOT_THE_USERS) and "site-packages" not in filename and filename.endswith(".py")
