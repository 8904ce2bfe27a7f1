"""The manual agrees with the repository."""

import re
from pathlib import Path

import pytest
import tomli

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\(docs/(.*?)\)", README.read_text())
    assert sorted(listed) == [page.name for page in PAGES]


def test_the_layout_follows_the_import_layers():
    layers = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]["layers"]
    layout = (ROOT / "docs" / "development.md").read_text().split("\n## ")[1]
    assert re.findall(r"(?m)^\| `(\w+)(?:/|\.py)` \|", layout) == layers


def test_shipped_files_cite_no_page_that_an_installed_user_lacks():
    shipped = [*(ROOT / "rocmenv").rglob("*.py"), *(ROOT / "profiles").rglob("*.toml")]
    # Receipts hold this file's digest, so even a changed comment makes every environment choose its settings again.
    shipped.remove(ROOT / "profiles" / "settings.toml")
    own_page = re.compile(r"(?<![\w/])(?<!'s )docs/[\w-]+\.md")  # but not another project's: "TheRock's docs/faq.md"
    assert [str(path.relative_to(ROOT)) for path in shipped if own_page.search(path.read_text())] == []
