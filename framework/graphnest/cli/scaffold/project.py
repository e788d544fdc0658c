"""`graphnest new`."""

import keyword
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from graphnest.cli.scaffold.origin import requirement
from graphnest.errors import StartupError

_TEMPLATE = Path(__file__).with_name("template")
_NAME = re.compile(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*")
_MAX_NAME = 40
_TAKEN = ("models", "tools", "mongo", "keys")
"""Other config files, and other services of the compose file."""
_NEXT = """Created {folder}. Next:

  cd {folder}
  graphnest dev

It answers with a stand-in until a model's key is in `.env`. README.md says the rest."""


def new_project(folder: Path, *, vendor: bool) -> None:
    """The folder's name is the service's. Nothing that exists is overwritten, and a failure leaves nothing behind."""
    name = folder.resolve().name
    _check_name(name)
    files = dict(_rendered(name))
    if taken := [path for path in (*files, Path("requirements.txt")) if (folder / path).exists()]:
        raise StartupError(f"`{folder / taken[0]}` already exists. Choose another name, or an empty folder.")
    existed = folder.exists()
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        (folder / "requirements.txt").write_text(requirement(folder, vendor=vendor), encoding="utf-8")
    except BaseException:
        if not existed:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    print(_NEXT.format(folder=shlex.quote(str(folder))))


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME:
        raise StartupError(
            f"{name!r} cannot name a project. Use up to {_MAX_NAME} lower-case letters and digits, starting with a "
            "letter, with `-` or `_` between words."
        )
    if name in _TAKEN or keyword.iskeyword(name):
        raise StartupError(f"{name!r} means something else in Python or in a project. Choose another name.")


def _rendered(name: str) -> Iterator[tuple[Path, str]]:
    words = re.split(r"[_-]", name)
    values = {"name": name, "package": "_".join(words), "Class": "".join(map(str.capitalize, words))}

    def fill(text: str) -> str:
        # `__name__ ==` is Python's own, and no placeholder.
        return re.sub(r"__(name|package|Class)__(?! ==)", lambda match: values[match[1]], text)

    for source in sorted(_TEMPLATE.rglob("*.tmpl")):
        # Templates have a suffix, and no leading dot, so that no tool takes them for this repository's own files.
        path = str(source.relative_to(_TEMPLATE)).removesuffix(".tmpl")
        yield Path(fill(re.sub(r"^dot-", ".", path))), fill(source.read_text(encoding="utf-8"))
