"""A YAML file that remembers the line of each key, and refuses what PyYAML would misread."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import ConstructorError

from graphnest.config.text import read_text
from graphnest.errors import StartupError

MAX_VALUES = 200_000
# Text copied from a web page has these as indentation or after a key, where they would become part of a key.
_WRONG_SPACE = re.compile(r"^ *(?:-|[\w.-]+:)?\xa0", re.MULTILINE)
_TAG = "tag:yaml.org,2002:"
# YAML 1.1, which PyYAML reads, takes `no` for false, `0123` for 83, `12:30` for 750 and `2024-10-22` for a date.
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]+)*)",
    "float": r"[-+]?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+][0-9]+)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """Reads keys as text, and a bare word as text unless it is plainly a number, a boolean or null."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0]:
            return _TAG + next((tag for tag, form in _PLAIN_SCALARS.items() if re.fullmatch(form, value)), "str")
        return str(super().resolve(kind, value, implicit))

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: set[str] = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ConstructorError(None, None, "a key must be text; quote a value that has braces", key.start_mark)
            if key.value in seen:
                raise ConstructorError(None, None, f"the key `{key.value}` appears twice", key.start_mark)
            seen.add(key.value)
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"
        return node


class YamlFile:
    """`data` is the file's one mapping. Any mistake raises `StartupError` with the file and line, not its text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data: dict[str, Any] = {}
        self._root: yaml.Node | None = None
        text = read_text(path)
        if lookalike := _WRONG_SPACE.search(text):
            line = text.count("\n", 0, lookalike.end()) + 1
            raise StartupError(f"`{path}`, line {line}: a no-break space stands where YAML needs a plain one.")
        try:
            self._parse(text)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise StartupError(f"`{path}`, line {line}: {_reason(error)}.") from None
        except yaml.reader.ReaderError as error:
            raise StartupError(f"`{path}` has the control character U+{error.character:04X}. Remove it.") from None
        except RecursionError:
            raise StartupError(f"`{path}` is nested too deeply, or an alias in it contains itself.") from None
        except (ValueError, KeyError, AttributeError):  # PyYAML, for `!!int x`, `!!bool x` and `!!timestamp x`.
            raise StartupError(f"`{path}` has a value that does not fit its type. Put it in quotes.") from None

    def locate(self, location: Sequence[str | int]) -> tuple[str, int]:
        """The dotted key and line of a Pydantic error location, leaving out the parts that the file does not have."""
        node, keys, line = self._root, [], 1
        for part in location:
            if (entry := _entries(node).get(str(part))) is not None:
                keys.append(str(part))
                line, node = entry[0].start_mark.line + 1, entry[1]
        return ".".join(keys), line

    def _parse(self, text: str) -> None:
        documents = [node for node in yaml.compose_all(text, _Loader) if node.tag != _TAG + "null"]
        if not documents:
            return
        if len(documents) > 1:
            raise ConstructorError(None, None, "a second document starts here", documents[1].start_mark)
        self._root = documents[0]
        if not isinstance(self._root, yaml.MappingNode):
            raise ConstructorError(None, None, "expected `key: value` lines", self._root.start_mark)
        if _expanded_size(self._root, {}) > MAX_VALUES:
            raise StartupError(f"`{self.path}` has more than {MAX_VALUES:,} values, counting each use of an alias.")
        self.data = _Loader("").construct_document(self._root)


def _reason(error: yaml.MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return "YAML does not allow a tab here. Use spaces"
    if error.context and error.context_mark:
        return f"{error.problem} ({error.context}, from line {error.context_mark.line + 1})"
    return str(error.problem)


def _entries(node: yaml.Node | None) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """A node's children by key or index, each as the node that starts it and its value."""
    if isinstance(node, yaml.MappingNode):
        return {key.value: (key, value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return {str(index): (item, item) for index, item in enumerate(node.value)}
    return {}


def _expanded_size(node: yaml.Node, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        sizes[id(node)] = 1 + sum(_expanded_size(value, sizes) for _, value in _entries(node).values())
    return sizes[id(node)]
