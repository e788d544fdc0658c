"""Edits of a Python file that leave all else in it, comments included, as it was."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

N = TypeVar("N", bound=ast.AST)


class SourceFile:
    """Edits are collected against the file as it was read, and `edited` applies them all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.original = path.read_bytes()
        self.tree = ast.parse(self.original)
        self._lines = self.original.splitlines(keepends=True)
        self._edits: list[tuple[int, int, str]] = []

    def all(self, kind: type[N]) -> Iterator[N]:
        return (node for node in ast.walk(self.tree) if isinstance(node, kind))

    def replace(self, node: ast.expr, text: str) -> None:
        self._edits.append((self._offset(node.lineno, node.col_offset), self._end(node), text))

    def rename(self, definition: ast.ClassDef, name: str) -> None:
        start = self.original.index(definition.name.encode(), self._offset(definition.lineno, len("class")))
        self._edits.append((start, start + len(definition.name.encode()), name))
        for use in self.all(ast.Name):
            if use.id == definition.name:
                self.replace(use, name)

    def append(self, node: ast.expr | ast.keyword, text: str) -> None:
        """Adds an item after `node` in a list or call: on a line of its own if `node` has one."""
        before = self._lines[node.lineno - 1][: node.col_offset].decode()
        gap = f"\n{before}" if before.isspace() else " "
        self._edits.append((self._end(node), self._end(node), f",{gap}{text}"))

    def add_line(self, after: ast.stmt, line: str) -> None:
        place = self._offset((after.end_lineno or after.lineno) + 1, 0)
        self._edits.append((place, place, f"{line}\n"))

    def edited(self) -> bytes:
        content = self.original
        for start, end, text in sorted(self._edits, reverse=True):
            content = content[:start] + text.encode() + content[end:]
        return content

    def _end(self, node: ast.expr | ast.keyword) -> int:
        return self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        return sum(map(len, self._lines[: line - 1])) + column
