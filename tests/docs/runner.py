"""Runs a Markdown page's Python blocks as one program."""

import ast
import inspect
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from sybil import Document
from sybil.parsers.markdown import CodeBlockParser


async def run_page(page: Path) -> int:
    """Run the blocks in order, in the calling task and in one importable module. Returns how many there were.

    A failure's traceback names the page and its line.
    """
    examples = list(Document.parse(str(page), CodeBlockParser("python")).examples())
    with _module() as module:
        for example in examples:
            # Padding gives each statement the line number that it has on the page.
            source = "\n" * (example.line + example.parsed.line_offset) + example.parsed
            code = compile(source, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            result = eval(code, vars(module))
            if code.co_flags & inspect.CO_COROUTINE:
                await result
    return len(examples)


@contextmanager
def _module():
    """A real module, as type hints and stored class names are resolved through `sys.modules`."""
    module = ModuleType(f"docs_page_{uuid.uuid4().hex}")
    sys.modules[module.__name__] = module
    try:
        yield module
    finally:
        del sys.modules[module.__name__]
