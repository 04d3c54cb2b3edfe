"""Links in Markdown, and mentions of pages in other files."""

import re
import subprocess
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.manual import ROOT


@pytest.fixture(scope="module")
def files():
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True)
    if listed.returncode:
        pytest.skip("this is not a git checkout")
    return [path for name in listed.stdout.split("\0") if (path := ROOT / name).is_file()]


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = (child for token in parsed(page) for child in token.children or ())
    return [target for each in inline if (target := each.attrs.get("href") or each.attrs.get("src"))]


def anchors(page):
    titles = [title.content for start, title in pairwise(parsed(page)) if start.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def leads_somewhere(source, link):
    """Other sites are not asked."""
    url = urlsplit(link)
    target = source.parent / unquote(url.path) if url.path else source
    return bool(url.scheme) or (target.exists() and (not url.fragment or url.fragment in anchors(target)))


def test_every_link_leads_to_a_file_and_a_heading_that_exist(files):
    found = [(page, link) for page in files if page.suffix == ".md" for link in links(page)]
    assert found
    assert [f"{page.relative_to(ROOT)}: {link}" for page, link in found if not leads_somewhere(page, link)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `pod`'s fate\n\n| x |\n|---|\n| [a](#a-pods-fate) [b](page.md#fate) ![c](c.png) |\n")
    assert [leads_somewhere(page, link) for link in links(page)] == [True, False, False]


def test_every_page_that_a_comment_or_a_message_names_exists(files):
    mentions = [(path, re.findall(rb"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_bytes())) for path in files]
    found = [(path.relative_to(ROOT), each.decode()) for path, pages in mentions for each in pages]
    assert found
    assert [(path, page) for path, page in found if not leads_somewhere(ROOT / "README.md", page)] == []


def test_the_readme_leads_to_every_page():
    linked = {urlsplit(link).path for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - linked == set()
