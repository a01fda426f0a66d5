"""The manual points only at what exists: its links, and the files and targets that it names."""

import re
import subprocess
from pathlib import Path

import pytest

from conftest import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[dem]*/*.md")])
FOLDERS = "base|bench|cli|deploy|engine|proto|scripts|server|sessions|tests|train"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page: Path) -> str:
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page: Path) -> None:
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@each_page
def test_named_files_exist(page: Path) -> None:
    for name in re.findall(rf"[` ]((?:{FOLDERS})/[\w/.-]+\.(?:c|cu|h|py|sh))\b", page.read_text()):
        assert (ROOT / name).exists(), name


def test_named_make_targets_exist() -> None:
    command = ["make", "--print-data-base", "--question", "clean"]
    rules = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    text = "\n".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"(?:`|^)make ([a-z][a-z0-9-]*)(?=`| +[A-Z#]|$)", text, re.MULTILINE))
    assert "test" in named
    assert named <= set(re.findall(r"^([a-z0-9-]+):", rules, re.MULTILINE))


def test_the_readme_leads_to_every_page() -> None:
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}
