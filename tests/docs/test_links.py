"""Every relative link in the README, the changelog and docs/ leads to a file and a heading."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from support import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchor that GitHub gives each heading."""
    tokens = parse(page)
    headings = (tokens[n + 1].content for n, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    """Yields the file and the anchor of each link and image."""
    for token in (child for block in parse(page) for child in block.children or ()):
        address = token.attrGet("href") or token.attrGet("src")
        if address and not (url := urlsplit(address)).scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def broken_links(page):
    return [
        (target.name, anchor)
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_and_a_missing_heading_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `a.b` key\n[1](#the-ab-key) [2](#other) ![3](gone.png) `[4](code)`\n")
    assert broken_links(page) == [("page.md", "other"), ("gone.png", "")]


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in relative_links(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page.resolve() not in linked] == []
