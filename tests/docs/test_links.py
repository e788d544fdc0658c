"""Every page can be found, and every link leads somewhere."""

import re

import pytest

from tests.docs.manual import DOCS, PAGES, README, name_of, prose, tables

_LINK = re.compile(r"\]\(([^)\s]+)\)")


def anchors(page):
    """The ids that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def works(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in _LINK.findall(prose(page)) if "://" not in link and not works(link)]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_lead_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## `GET /ready`\n[a](#get-ready) [b](page.md#gone) [c](gone.md) [d](https://example.com)\n")
    assert broken_links(page) == ["page.md#gone", "gone.md"]


def test_the_readmes_table_lists_every_page():
    listed = {link for table in tables(README) for row in table for link in _LINK.findall(row[0])}
    assert listed == {name_of(page) for page in DOCS}
