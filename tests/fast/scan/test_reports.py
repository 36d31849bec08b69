"""What a scan's report shows, in each format."""

import json
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from scanning import report, run, scan, write
from vllm_compat._report import github, quoting, sarif
from vllm_compat._report.formats import FORMATS
from vllm_compat._rules._finding import Change, FindingKind
from vllm_compat._upstream.symbols import Excerpt

LOST = "from vllm import ops\nops.dropped = print\n"
CHANGED = "from vllm import ops\nops.edited = lambda x: 1\n"
NEVER_THERE = "from vllm.ops import never\n"
FINISH = "from vllm.core import Scheduler\nScheduler.finish = lambda self, request: 1\n"


@pytest.fixture(autouse=True)
def no_job_summary(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


def many_losses(number):
    """A plugin that imports this many names, all of which the new release has lost."""
    names = [f"name_{index}" for index in range(number)]
    write(Path("old"), {"vllm/many.py": "".join(f"{name} = {name!r}\n" for name in names)})
    write(Path("new"), {"vllm/many.py": ""})
    return "".join(f"from vllm.many import {name}\n" for name in names)


def test_one_change_is_one_group_with_both_sides_source_lines():
    expected = """
crash on new: `Scheduler.finish` gained `reason`: 2 places
  vllm/core.py:7
  - def finish(self, request):
  + def finish(self, request, reason):
  The replacement cannot take the call at vllm/engine.py:7: too many positional arguments.
  --> plugin/acme/a.py:2
  --> plugin/acme/b.py:2
    | Scheduler.finish = lambda self, request: 1
  help: Give the replacement upstream's parameters.
"""
    out = scan({"a.py": FINISH, "b.py": FINISH}).out
    assert expected in out.replace(" [*]", "")
    assert out.endswith("Action needed on 2 places, with 1 cause.\n")


def test_a_move_is_said_once_and_as_a_guess():
    out = scan("from vllm.ops import relocated\n").out
    assert "`relocated` probably moved to `vllm.math:relocated`\n" in out
    assert "\n  This file no longer imports.\n" in out
    assert out.count("probably") == 1
    assert "- def relocated(x):\n  vllm/math.py:1\n  + def relocated(x):" in out


def test_what_fix_can_mend_is_marked():
    write(Path("plugin"), {"acme/__init__.py": "from vllm.ops import relocated\n" + LOST})
    out = run("plugin", "--base", "old", "--vllm", "new").out
    assert "__init__.py:1 [*]\n" in out and "__init__.py:3\n" in out
    assert "[*] `vllm-compat fix` can mend 1 place.\n" in out


def test_a_place_names_its_releases_where_the_group_has_others_too():
    assert "(on " not in scan(LOST).out
    stale = "from vllm import ops\nops.same = lambda x: 1\nops.widened = lambda x: 1\n"
    assert "patch.py:3 (on old)\n" in scan(stale, "--detail").out


def test_a_new_name_is_given_without_the_module_that_it_stays_in():
    out = scan("from vllm.core import Scheduler\nScheduler.old_name = print\n").out
    assert "`Scheduler.old_name` was probably renamed to `Scheduler.new_name`\n" in out


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "json"])
def test_an_edit_that_does_not_apply_shows_upstreams_nearest_code(name):
    code = """
        from vllm_compat import Patch, released
        patch = Patch("toy", why="A reason.", remove_when=released(">=99"))
        patch.edit("vllm.ops:edited", old="return total / len(x)", new="return 0")
    """
    assert scan(code, "--format", name).out.count("return total / max(len(x), 1)") == 1


def test_every_failing_group_is_shown_and_the_rest_on_request():
    files = {"a.py": many_losses(30), "b.py": CHANGED}
    short, long = scan(files).out, scan(files, "--detail").out
    assert short.count("` is gone\n") == 30
    assert ["Changed", "upstream", "bodies", "0", "1"] in map(str.split, short.splitlines())
    assert "b.py" not in short and "--detail" in short
    assert "b.py:2" in long and "+    return total / max(len(x), 1)" in long


def test_what_the_base_already_broke_is_listed_apart():
    with_the_base = scan(NEVER_THERE + LOST).out
    assert "Broken on the base, old:\n\ncrash on old..new: `vllm.ops:never`" in with_the_base
    new, old = run("plugin", "--base", "old", "--vllm", "new").out.split("Already broken on old:\n")
    assert "dropped" in new and "never" not in new
    assert old.startswith("  plugin/acme/patch.py:1: `vllm.ops:never` is gone\n")


def test_long_parameter_lists_show_what_differs():
    names = [f"parameter_{number}" for number in range(19)] + ["z: dict[str, list[int]]"]
    old, new = (f"def f({', '.join(each)}):" for each in (names, [*names[:9], "x", *names[9:]]))
    change = Change("m:f", "gained `x`", True, Excerpt("m.py", 1, old), Excerpt("m.py", 5, new))
    assert quoting.old_and_new(change) == [
        "m.py:5",
        "- def f(parameter_0, ..., z: dict[str, list[int]]):",
        "+ def f(parameter_0, ..., x, ..., z: dict[str, list[int]]):",
    ]


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "json"])
def test_every_format_says_what_was_covered(name):
    out = scan({"a.py": CHANGED, "tests/test_a.py": ""}, "--format", name).out
    assert "Covered 2 files: 1 import, 1 patch" in out and "Left out 1 file" in out


def test_json_counts_files_and_each_kind_of_contact():
    covered = report({"a.py": CHANGED + LOST, "tests/test_a.py": ""}).covered
    assert (covered["files"], covered["files_left_out"]) == (2, 1)
    assert (covered["contacts"]["patch"], covered["contacts"]["kernel"]) == (2, 0)


def test_annotations_point_into_the_workspace(monkeypatch):
    lines = scan(LOST + CHANGED, "--format", "github").out.splitlines()
    assert lines[0].startswith("::error file=plugin/acme/patch.py,line=2,")
    assert lines[1].startswith("::warning file=plugin/acme/patch.py,line=4,")
    monkeypatch.setenv("GITHUB_WORKSPACE", "plugin")
    assert scan(LOST, "--format", "github").out.startswith("::error file=acme/patch.py,line=2,")


def test_ten_groups_are_annotated_and_the_summary_has_all(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    Path("summary.md").write_text("Earlier.")
    code = many_losses(25)
    out = scan({"a.py": code, "b.py": code}, "--format", "github").out
    errors = [line for line in out.splitlines() if line.startswith("::error")]
    assert len(errors) == 10 and all("a.py" in line and "b.py" in line for line in errors)
    assert "15 more have no annotation" in out and out.count("` is gone") == 25
    summary = Path("summary.md").read_text()
    assert summary.startswith("Earlier.\n## ") and summary.count("` is gone") == 25


def test_the_summary_stays_within_its_limit(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    Path("summary.md").write_text("x" * (github.MAX_SUMMARY_BYTES - 3000))
    scan(many_losses(25), "--format", "github")
    summary = Path("summary.md").read_text()
    shown = summary.count("` is gone")
    assert len(summary.encode()) <= 1024 * 1024 and shown > 0
    assert f"{25 - shown} more did not fit" in summary


def results(files, *options):
    [only] = json.loads(scan(files, "--format", "sarif", *options).out)["runs"]
    return only["results"]


def test_sarif_has_what_code_scanning_requires():
    log = json.loads(scan({"a b.py": CHANGED + LOST}, "--format", "sarif").out)
    [only] = log["runs"]
    rules = {rule["id"]: rule for rule in only["tool"]["driver"]["rules"]}
    assert log["version"] == "2.1.0" and log["$schema"]
    assert {kind.key for kind in FindingKind} - set(rules) == {"off"}
    for key in "shortDescription", "fullDescription", "help":
        assert all(rule[key]["text"] for rule in rules.values())
    lost, changed = only["results"]
    assert (lost["ruleId"], lost["level"], changed["level"]) == ("no-op", "error", "warning")
    assert lost["message"]["text"].startswith("no-op on new: `dropped` is gone. The assignment")
    assert lost["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "plugin/acme/a%20b.py"},
        "region": {"startLine": 4, "endLine": 4, "startColumn": 1, "endColumn": 20},
    }


def test_sarif_fingerprints_are_distinct_and_outlast_edits():
    def fingerprints(code):
        return [each["partialFingerprints"]["primaryLocationLineHash"] for each in results(code)]

    twice = "from vllm.ops import dropped\n" * 2
    before = fingerprints(twice)
    assert len(set(before)) == 2
    assert fingerprints(f"import os\n\n{twice}x = 1\n") == before
    assert set(before) < set(fingerprints(f"from vllm.ops import relocated\n{twice}"))


def test_sarif_leaves_out_what_is_accepted_and_keeps_the_most_urgent(monkeypatch):
    assert results(LOST, "--write-baseline", "known.json") == []
    monkeypatch.setattr(sarif, "MAX_RESULTS", 1)
    assert [result["level"] for result in results(CHANGED + LOST)] == ["error"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_the_page_has_each_group_and_each_patch_for_its_filters():
    page = Page(scan(LOST + CHANGED, "--format", "html").out)
    assert [value for name, value in page.attributes if name == "data-facts"] == [
        "fails,patch,missing,1",
        "changed,patch,body,1",
        ",patch,ok,0 ,patch,missing,1",
        ",patch,ok,0 ,patch,body,1",
    ]
    assert "ops.dropped = print" in page.text and "+    return total / max(" in page.text


def test_scanned_text_stays_text():
    markup = "<img src=x onerror=alert(1)>"
    upstream = Path("new/vllm/ops.py")
    upstream.write_text(upstream.read_text().replace("len(x), 1", f"len(x), '</pre>{markup}'"))
    files = {f"{markup}\x1b[2J\n::error::.py": f"{CHANGED.strip()}  # ``` \x1b[2J ##[error]\n"}
    text = scan(files, "--html", "report.html", "--strict", "--detail").out
    assert "\x1b" not in text and "\n::" not in text and "##[" not in text
    comment = scan(files, "--format", "markdown", "--strict").out
    assert "&lt;img" in comment and "<img" not in comment and "\n````python\n" in comment
    assert "\n::error" not in scan(files, "--format", "github").out
    page = Page(Path("report.html").read_text())
    assert page.text.count(markup) == 3
    assert "img" not in page.tags and page.tags.count("script") == 1
    assert not {name for name, _ in page.attributes} & {"src", "href", "onerror"}


def test_sarif_text_is_no_link_and_no_placeholder():
    [result] = results("import vllm\ndef f(a):\n    setattr(vllm, a['{0}'](1), print)\n")
    assert "{{0}}" in result["message"]["text"] and "](" not in result["message"]["text"]


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["scan", "plugin", "--base", "old", "--vllm", "new"], rb"# \u4e2d"),
        (["scan", "plugin", "--base", "old", "--vllm", "new", "--format=html"], b"# &#20013;"),
        (["explain", "toy", "--pack", "toy_pack"], rb"Why \u4e2d"),
    ],
)
def test_a_terminal_that_is_not_utf8(words, shown):
    pack = """
        from vllm_compat import *
        patch = Patch("toy", why="Why 中", remove_when=released(">=99"))
        patch.replace("vllm.ops:same", print)
    """
    write(Path(), {"plugin/acme/__init__.py": f"{LOST.strip()}  # 中", "toy_pack.py": pack})
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(
        [sys.executable, "-m", "vllm_compat", *words], env=env, capture_output=True
    )
    assert shown in done.stdout, done.stderr
