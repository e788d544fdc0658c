"""Variables, from the process environment and then from `.env` in the working directory."""

import os
from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream

from graphnest.config.text import read_text
from graphnest.errors import StartupError

DOTENV = ".env"


class Environment:
    """The variables as they were when this was made.

    The process environment wins over `.env`. Names ignore letter case, values lose the spaces around them, and an
    empty value counts as unset, as that is what `NAME=` and compose's `${NAME:-}` mean.
    """

    def __init__(self) -> None:
        self._process = _normalized(os.environ)
        self._values = _normalized(read_dotenv(Path(DOTENV))) | self._process

    def get(self, name: str) -> str | None:
        return self._values.get(name.upper())

    def starting_with(self, prefix: str) -> dict[str, str]:
        """The variables whose names have this prefix, by upper-case name."""
        return {name: value for name, value in self._values.items() if name.startswith(prefix.upper())}

    def describe(self, name: str) -> str:
        """The variable as a message names it: with its file, if it came from one, and never with its value."""
        name = name.upper()
        return f"`{name}` in `{DOTENV}`" if name in self._values and name not in self._process else f"`{name}`"


def _normalized(variables: Mapping[str, str | None]) -> dict[str, str]:
    values = {name: value.strip() for name, value in variables.items() if value and value.strip()}
    # Where two names differ only in case, the conventional spelling wins.
    return {name.upper(): values.get(name.upper(), value) for name, value in values.items()}


def read_dotenv(path: Path) -> Mapping[str, str | None]:
    """The file's variables, or none if there is no such file. A broken line raises `StartupError`."""
    if not path.is_file():  # A virtual environment is often called `.env` too.
        return {}
    text = read_text(path)
    for binding in parse_stream(StringIO(text)):
        if _is_malformed(binding):
            raise StartupError(f"`{path}`, line {_line_of(binding)}: expected NAME=value, with any quote closed.")
    return dotenv_values(stream=StringIO(text))


def _is_malformed(binding: Binding) -> bool:
    """python-dotenv skips a broken line, and takes `NAME:value` for a name. Either would lose a setting silently."""
    if binding.key is None:
        return binding.error
    return binding.value is None and not binding.key.isidentifier()


def _line_of(binding: Binding) -> int:
    text = binding.original.string
    return binding.original.line + text.removesuffix(text.lstrip()).count("\n")
