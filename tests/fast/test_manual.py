"""The docs agree with the code."""

import re
import subprocess
import sys

import pytest

from checkout import ROOT, script_module
from manual import EXAMPLE, PAGES, blocks


def test_the_catalogue_is_current():
    catalogue = script_module("catalogue")
    assert catalogue.PAGE.read_text() == catalogue.render(), "Run scripts/docs."


def test_the_pack_in_the_docs_is_the_example():
    page = ROOT / "docs/packs.md"
    assert blocks(page, "python") == [(EXAMPLE / "acme_pack/__init__.py").read_text()]
    assert blocks(page, "toml")[0] in (EXAMPLE / "pyproject.toml").read_text()


def test_the_example_of_the_one_import_prints_each_patch():
    [example] = blocks(ROOT / "docs/running.md", "python")
    done = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert "rejection-sampler.v2 " in done.stdout, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", page.read_text())
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_page_is_linked_and_every_setting_documented():
    readme = (ROOT / "README.md").read_text()
    assert [p.name for p in PAGES[1:] if f"{p.relative_to(ROOT)})" not in readme] == []
    files = [path for top in ("compat", "patches") for path in (ROOT / top).rglob("*.py")]
    used = {name for path in files for name in re.findall(r'"(VCOMPAT_\w+)"', path.read_text())}
    text = "".join(page.read_text() for page in PAGES)
    assert {name for name in used if name not in text} == set()
