"""From a folder of documents to passages short enough to embed."""

import logging
from collections.abc import Iterator
from pathlib import Path

from langchain_text_splitters import MarkdownHeaderTextSplitter, RecursiveCharacterTextSplitter
from pydantic import BaseModel

from graphnest.errors import StartupError

logger = logging.getLogger(__name__)
SUFFIXES = (".md", ".txt")
MAX_FILE_BYTES = 20 << 20
PASSAGE_CHARACTERS = 800
_HEADINGS = [("#" * depth, f"h{depth}") for depth in (1, 2, 3)]


class Passage(BaseModel):
    """`source` is the file's path in the folder, and `section` the headings above the text."""

    source: str
    section: str
    text: str

    @property
    def in_context(self) -> str:
        """What the models read: a passage seldom repeats its own subject."""
        return f"{self.section or self.source}\n{self.text}"

    @property
    def citation(self) -> str:
        return f"{self.source}: {self.section}" if self.section else self.source


class DocumentFolder:
    """Markdown and text files in UTF-8, at any depth. Hidden ones are left out."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise StartupError(f"There is no folder `{path}`. Set `KNOWLEDGE_DIR` to the one with your documents.")
        self._path = path

    def passages(self) -> list[Passage]:
        """It reads files, so call it in a thread."""
        return [passage for source, text in self._documents() for passage in split(source, text)]

    def _documents(self) -> Iterator[tuple[str, str]]:
        for file in sorted(self._path.rglob("*")):
            source = file.relative_to(self._path)
            if file.suffix.lower() in SUFFIXES and file.is_file() and not any(p[0] == "." for p in source.parts):
                try:
                    yield source.as_posix(), _read(file)
                except (OSError, ValueError) as error:
                    logger.warning("`%s` is left out: %s", file, error)


def _read(file: Path) -> str:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB.")
    return file.read_text(encoding="utf-8-sig")


def split(source: str, document: str) -> Iterator[Passage]:
    """No passage crosses a heading. Within a section, the cuts are at paragraphs or lines where possible."""
    by_size = RecursiveCharacterTextSplitter(chunk_size=PASSAGE_CHARACTERS, chunk_overlap=PASSAGE_CHARACTERS // 8)
    for section in MarkdownHeaderTextSplitter(_HEADINGS).split_text(document):
        headings = " > ".join(section.metadata.values())
        for text in by_size.split_text(section.page_content):
            yield Passage(source=source, section=headings, text=text)
