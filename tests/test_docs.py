"""Runs the manual's examples, and checks that it covers every public name.

A page's Python blocks run in order in one namespace. `<!-- needs: VARIABLE -->` before a block runs it
only where that service is, and `<!-- fragment -->` only compiles it. A block under `<!-- file: NAME -->`
is a file of the tutorial, whose commands `test_tutorial.py` runs.
"""

import os
import re
import sys
import types
from pathlib import Path

import pytest

import sharedgraph
from scripts import api_reference
from tests.support import HAS_MCP, service

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- (fragment|needs: \w+|file: \S+) -->\n+)?```python\n(.*?)^```", re.M | re.S)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(read(page))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    text, missing = read(page), None
    for block in BLOCK.finditer(text):
        note = block[1] or ""
        code = compile("\n" * text.count("\n", 0, block.start(2)) + block[2], page, "exec")
        if note.startswith("needs: ") and note[7:] not in os.environ:
            missing = note[7:]
        elif not note.startswith(("fragment", "file: ")) and (HAS_MCP or "mcp_tools" not in block[2]):
            exec(code, vars(module))
    if missing:
        service(missing)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.S)
    for path, _, anchor in [link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose)]:
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in read(PAGES[0])] == []


def test_every_public_name_is_documented():
    words = set(re.findall(r"\w+", "".join(read(page) for page in PAGES if page != api_reference.PAGE)))
    assert sorted(set(dir(sharedgraph)) - words) == []


def test_the_api_reference_is_up_to_date():
    if read(api_reference.PAGE) != api_reference.render():
        pytest.fail("docs/api.md is out of date. Run: python scripts/api_reference.py")
    assert set(dir(sharedgraph)) == set(re.findall(r"^### (\w+)", read(api_reference.PAGE), re.M))
