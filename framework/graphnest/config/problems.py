"""The wording of configuration mistakes. No sentence made here repeats a value, as it may be a secret."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic_core import ErrorDetails


def sentence(problem: ErrorDetails) -> str:
    """Pydantic's complaint, without its prefix and ending in a full stop."""
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    return message if message.endswith((".", "?")) else f"{message}."


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most likely misspells."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None
