"""Every link to the manual, from Markdown or from source, resolves to an existing file and heading."""

import re
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[1]
PAGES = sorted(
    path for pattern in ("*.md", "docs/*.md", "tests/**/*.md") for path in PROJECT_ROOT.glob(pattern)
)
SOURCE_PATTERNS = ("kiosk/**/*.py", "tools/**/*.py", "config/*.yaml")


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def is_link_valid(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT_ROOT)))
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?://)([^)]+)\)", read_prose(page))
    assert [link for link in links if not is_link_valid(page, link)] == []


def test_pages_named_in_source_files_exist():
    page_paths = {
        page_path
        for pattern in SOURCE_PATTERNS
        for source_file in PROJECT_ROOT.glob(pattern)
        for page_path in re.findall(r"\bdocs/[\w-]+\.md", source_file.read_text())
    }
    assert page_paths
    assert [page_path for page_path in page_paths if not (PROJECT_ROOT / page_path).exists()] == []
