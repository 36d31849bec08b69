"""The code blocks of the README and the docs."""

import re

from checkout import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = ROOT / "examples" / "acme-pack"


def blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    """Each vllm-compat command, with the lines of output that the page shows for it."""
    for block in blocks(page, "console"):
        for session in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = session.splitlines()
            if command.startswith("vllm-compat "):
                yield command, [line for line in shown if line.strip() not in ("", "...")]
    for block in blocks(page, "sh|yaml"):
        for command in re.findall(r"^(?:\s*-? *run: )?(vllm-compat .*)", block, re.M):
            yield command, []
