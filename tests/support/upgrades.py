"""Small upgrades, each run through both `check` and `scan`. A rule's test is a table of them."""

import contextlib
import gc
import io
import itertools
import json
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from source_trees import write
from vllm_compat._cli import main

BREAKS = ("signature", "collides", "missing", "refused")
ORDER = ["ok", "unknown", "body", "obsolete", *BREAKS]
#: What every release has. A case about the plugin's own code replaces `hook` with its `new`.
COMMON = {
    "vllm/__init__.py": "from vllm._version import __version__, __version_tuple__",
    "vllm/hooks.py": "def hook(*args, **kwargs): ...",
}
PACK = """
from vllm_compat import Patch, exists, has_parameter, missing, released
from vllm_compat import source_contains, source_lacks
patch = Patch("toy", why="A reason.", remove_when={condition})
{declaration}
"""
_numbers = itertools.count()


@dataclass
class Upgrade:
    """vLLM 0.1.0 becomes 0.2.0, under a plugin that puts `new`, from `code`, in `target`'s place.

    `before` and `after` are the text of ``vllm.m``, or a dict from module to text. In `code`, a
    line that ends in ``# here`` is where `scan` must report the break, and nowhere else.
    """

    name: str
    before: str | dict
    after: str | dict
    code: str
    #: On 0.2.0, from both commands.
    verdict: str
    target: str = "vllm.hooks:hook"
    #: Or "add", or "wrap", for which `new` is the factory.
    action: str = "replace"
    #: The plugin declares the patch too, with this removal condition, where it would assign.
    condition: str = ""
    #: What both then declare on `patch`, where it is more than `action` on `target`.
    declaration: str = ""
    #: What the plugin does, where it is more than ``target = new``.
    assignment: str = ""
    #: The kinds of all of `scan`'s findings, in their order.
    kinds: list | None = None
    #: What `scan` says in place of `verdict`, where a plain assignment differs by policy.
    scanned: str = ""
    #: Keys and values that one of `scan`'s findings must have. A text need only be contained.
    finding: dict = field(default_factory=dict)
    #: More modules of the plugin, or files by their name.
    files: dict = field(default_factory=dict)

    def __str__(self):
        return self.name


def command(*argv):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([*argv, "--offline", "--json"])
    gc.unfreeze()
    assert code != 2, err.getvalue()
    return SimpleNamespace(code=code, **json.loads(out.getvalue()))


def _write_release(folder, version, modules):
    modules = {"m": modules} if isinstance(modules, str) else modules
    files = {f"vllm/{name.replace('.', '/')}.py": text for name, text in modules.items()}
    files["vllm/_version.py"] = f"__version__ = {version!r}\n__version_tuple__ = ()"
    write(Path(folder), {**COMMON, **files})


def _write_plugin(case, folder, name, top):
    files = {"__init__": top, "new": case.code, **case.files}
    paths = {file if "." in file else f"{file}.py": text for file, text in files.items()}
    write(Path(folder, name), {path: text.replace("PLUGIN", name) for path, text in paths.items()})


def run_both(case):
    """The JSON of `check` on a pack and of `scan` on a plugin, in the current folder."""
    _write_release("old", "0.1.0", case.before)
    _write_release("new", "0.2.0", case.after)
    name, (module, _, path) = f"acme_{next(_numbers)}", case.target.partition(":")
    declaration = f"patch.{case.action}({case.target!r}, 'PLUGIN.new:new')"
    assignment = f"{module}.{path} = new"
    if case.action == "wrap":
        declaration = f"@patch.wrap({case.target!r})\n{textwrap.dedent(case.code).lstrip()}"
        assignment = f"{module}.{path} = new({module}.{path})"
    condition = case.condition or "released('>=99')"
    pack = PACK.format(condition=condition, declaration=case.declaration or declaration)
    plugin = f"import {module}\nfrom .new import new\n{case.assignment or assignment}"
    plugin = pack if case.condition or case.declaration else plugin
    _write_plugin(case, "pack", name, pack)
    _write_plugin(case, "plugin", name, plugin)
    sys.path.insert(0, str(Path("pack").absolute()))
    try:
        checked = command("check", "--pack", name, "--vllm", "old", "--vllm", "new")
    finally:
        sys.path.pop(0)
    return checked, command("scan", "plugin", "--base", "old", "--vllm", "new")


def _scanned_verdict(scan):
    found = ["ok"]
    for finding in scan.findings:
        if finding["kind"] == "unknown":
            found.append("unknown")
        elif finding["kind"] not in ("off", "stale", "rival"):
            names = {"import": "missing", "misfit": "signature", "adds": "ok"}
            found.append(names.get(finding["verdict"], finding["verdict"]))
    return max(found, key=ORDER.index)


def _matches(finding, wanted):
    return all(
        value in (finding[key] or "") if isinstance(value, str) else finding[key] == value
        for key, value in wanted.items()
    )


def test_check_and_scan_agree(case):
    check, scan = run_both(case)
    cells = [finding for finding in check.findings if finding["vllm"] == "new"]
    cell = max(cells, key=lambda finding: ORDER.index(finding["verdict"]))
    expected = case.scanned or case.verdict
    assert (cell["verdict"], _scanned_verdict(scan)) == (case.verdict, expected), (
        cell,
        scan.findings,
    )
    assert check.code == any(finding["verdict"] in BREAKS for finding in check.findings)
    assert scan.code == (expected in BREAKS and not case.finding.get("on_base")), scan.findings
    assert not case.finding or any(_matches(f, case.finding) for f in scan.findings), scan.findings
    assert case.kinds in (None, [finding["kind"] for finding in scan.findings]), scan.findings
    lines = textwrap.dedent(case.code).split("\n")
    marked = {number for number, line in enumerate(lines, 1) if line.endswith("# here")}
    if marked:
        failing = [finding for finding in scan.findings if finding["fails"]]
        places = {(Path(finding["file"]).name, finding["line"]) for finding in failing}
        assert places == {("new.py", number) for number in marked}
