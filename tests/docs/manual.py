"""The manual's pages, and their parts."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
DOCS = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *DOCS]
TUTORIAL = ROOT / "docs/tutorial.md"
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    """Each fenced block's language and text."""
    return _FENCE.findall(read(page))


def prose(page):
    return _FENCE.sub("", read(page))


def tables(page):
    """Each table, as rows of cells, with its header first."""
    for table in re.findall(r"(?:^\|.*\n)+", prose(page), re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in table.splitlines())
        yield [header, *rows]
