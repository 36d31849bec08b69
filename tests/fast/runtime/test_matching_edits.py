"""The matcher that the runtime and `check` share, on text alone."""

import ast
import difflib
import inspect
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_compat._declare.sources import Diff, Edit
from vllm_compat._declare.target import Target
from vllm_compat._resolve import Codebase
from vllm_compat._resolve.diffs import read_diff
from vllm_compat._resolve.edits import match_change, rewrite
from vllm_compat._resolve.outline import Outline

SOURCE = '''\
LIMIT = 10


class Base:
    def shared(self):
        return 0


class Scheduler(Base):
    size: int = 4

    @staticmethod
    def schedule(budget, used):
        """Text at the margin
def decoy():
        """
        if used:
            budget -= used
            note(budget)
        note(used)
        return budget


def other(budget, used):
    budget -= used
    return budget
'''
SCHEDULE = "vllm.m:Scheduler.schedule"


class Tree:
    def __init__(self, root):
        self.root = root
        self.write("vllm/__init__.py", "from vllm.m import Scheduler\n")
        self.write("vllm/m.py", SOURCE)

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    def diff(self, text, name="fix.patch"):
        return Diff(self.write(name, text))

    def rewrite(self, **patches):
        return rewrite(Codebase.from_folders([self.root]), patches)

    def match(self, change):
        return match_change(Codebase.from_folders([self.root]), change)

    def after(self, *changes):
        result = self.rewrite(fix=changes)
        assert result.outcomes["fix"].verdict == "applies", result.outcomes["fix"].reason
        return result.files["vllm/m.py"].after


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def edit(old, new, target=SCHEDULE):
    return Edit(Target.parse(target, allow_module=True), old, new)


def unified(before, after, source="a/vllm/m.py", target="b/vllm/m.py", n=3):
    lines = (text.splitlines(keepends=True) for text in (before, after))
    return "".join(difflib.unified_diff(*lines, source, target, n=n))


FIXED = SOURCE.replace("            budget -= used", "            budget = max(budget - used, 0)")
FIX = unified(SOURCE, FIXED)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("budget -= used", "budget = max(budget - used, 0)"),
        ("-= used", "= max(budget - used, 0)"),
        ("            budget -= used\n", "budget = max(budget - used, 0)"),
        ("if used:\n    budget -= used", "if used:\n    budget = max(budget - used, 0)"),
        ("if used:\r\n  budget -= used", "if used:\r\n  budget = max(budget - used, 0)"),
        ("\n  if used:\n      budget -= used\n  ", "if used:\n    budget = max(budget - used, 0)"),
        ("used:\n            budget -= used", "used:\n            budget = max(budget - used, 0)"),
    ],
)
@pytest.mark.parametrize("target", [SCHEDULE, "vllm.m:Scheduler", "vllm:Scheduler.schedule"])
def test_an_edit_matches_inside_its_target_at_any_indentation(tree, old, new, target):
    assert tree.after(edit(old, new, target)) == FIXED


def test_new_lines_take_the_indentation(tree):
    after = tree.after(edit("note(used)", "if budget:\n    note(used)\n\nnote(0)"))
    assert "        if budget:\n            note(used)\n\n        note(0)\n" in after


def test_a_deleted_line_leaves_no_blank(tree):
    assert tree.after(edit("note(used)", "")) == SOURCE.replace("        note(used)\n", "")


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (edit("budget -= spent", "pass"), "18 |             budget -= used"),
        (edit("budget -= used", "pass", "vllm.m"), "matches 2 times"),
        (edit("LIMIT = 1", "LIMIT = 2", "vllm.m"), "1 | LIMIT = 10"),
        (edit("if used:\n  budget -= used\nnote(budget)", "pass"), "no match"),
        (edit("return 0", "return 1", "vllm.m:Scheduler.shared"), "inherited from vllm.m:Base"),
        (edit("10", "11", "vllm.m:LIMIT"), "Edit what holds it"),
        (edit("a", "b", "vllm.m:gone"), "has no 'gone'"),
        (edit("a", "b", "vllm.gone"), "no module vllm.gone"),
        (edit("note(used)", "note(used"), "does not compile"),
        (edit("note(used)", "break"), "does not compile"),
        # The line has drifted, and what replaces it happens to stand elsewhere.
        (edit("note(budget, 1)", "return budget"), "note(budget)"),
        (edit("note(used)\nreturn 0", "note(used)"), "no match"),
    ],
)
def test_an_edit_that_does_not_fit_says_why(tree, change, says):
    outcome = tree.match(change)
    assert outcome.verdict == "broken"
    assert says in outcome.reason


def test_an_edit_that_upstream_has_made(tree):
    assert tree.match(edit("note(used)", "note(used)\nreturn budget")).verdict == "upstream"
    tree.write("vllm/m.py", FIXED)
    fix = edit("budget -= used", "budget = max(budget - used, 0)")
    assert tree.match(fix).verdict == "upstream"


def test_source_that_is_not_at_hand_decides_nothing(tree):
    assert tree.match(edit("a", "b", "elsewhere.m:f")).verdict == "unknown"


def test_edits_compose_and_overlapping_ones_name_each_other(tree):
    result = tree.rewrite(
        a=[edit("note(used)", "pass"), edit("LIMIT = 10", "LIMIT = 11", "vllm.m")],
        b=[edit("note(used)\nreturn budget", "return 0")],
        c=[edit("budget -= used", "budget = max(budget - used, 0)")],
        d=[edit("if used:", "if used > 0:")],
    )
    assert "patch b changes the same code" in result.outcomes["a"].reason
    assert "patch a changes the same code" in result.outcomes["b"].reason
    assert result.files["vllm/m.py"].after == FIXED.replace("if used:", "if used > 0:")


def test_only_the_patch_that_breaks_the_syntax_is_dropped(tree):
    good = edit("budget -= used", "budget = max(budget - used, 0)")
    result = tree.rewrite(good=[good], bad=[edit("note(used)", "note(")])
    assert result.outcomes["bad"].verdict == "broken"
    assert result.files["vllm/m.py"].after == FIXED


MAIL = "From 1 Mon Sep 17 00:00:00 2001\nSubject: Fix\n\n- one\n+ two\n---\n vllm/m.py | 2 +-\n\n"
GIT = "diff --git a/vllm/m.py b/vllm/m.py\nindex 1234567..89abcde 100644\n"


@pytest.mark.parametrize(
    "saved",
    [
        FIX,
        GIT + FIX,
        MAIL + GIT + FIX + "-- \n2.43.0\n\n",
        (MAIL + GIT + FIX + "-- \n2.43.0\n\n").replace("\n", "\r\n"),
        "\ufeff" + FIX,
        "\n\n" + FIX + "\n\n",
        FIX.rstrip("\n"),
        FIX.replace("@@ -15,7 +15,7", "@@ -315,7 +315,7"),
        unified(SOURCE, FIXED, n=30).replace("\n \n", "\n\n"),
        unified(SOURCE, FIXED, "vllm/m.py", "vllm/m.py"),
        unified(SOURCE, FIXED, "vllm/m.py.orig\t2026-01-01", "vllm/m.py\t2026-01-02"),
        unified(SOURCE, FIXED, "vllm/m.py", "vllm/m.py.new"),
        unified(SOURCE, FIXED, "/src/vllm/vllm/m.py", "/lib/site-packages/vllm/m.py"),
    ],
)
def test_a_diff_is_taken_as_people_save_it(tree, saved):
    assert tree.after(tree.diff(saved)) == FIXED
    tree.write("vllm/m.py", FIXED)
    assert tree.match(tree.diff(saved)).verdict == "upstream"


@pytest.mark.parametrize(
    ("saved", "says"),
    [
        (FIX.replace("note(budget)", "log(budget)"), "19 |             note(budget)"),
        (FIX.replace("note(budget)", "note(budget)  "), "note(budget)  '"),
        (FIX + unified("a\n", "b\n", "a/csrc/k.cu", "b/csrc/k.cu"), "csrc/k.cu"),
        (FIX + unified("a\n", "b\n", "a/vllm/k.json", "b/vllm/k.json"), "vllm/k.json"),
        (FIX + unified("a\n", "b\n", "a/v1/core.py", "b/v1/core.py"), "v1/core.py"),
        (FIX + unified("a\n", "b\n", "a/vllm/gone.py", "b/vllm/gone.py"), "no vllm/gone.py"),
        (unified("a\n", "b\n", "a/tests/t.py", "b/tests/t.py"), "no Python file under vllm/"),
        (unified("", "a = 1\n", "/dev/null"), "which exists"),
        (unified(SOURCE, SOURCE.replace("= 4\n", "= 4\n    x = 1\n"), n=0), "no context"),
        (FIX + "+        more()\n", "beyond what its hunk's header counts"),
        (FIX.rsplit("\n", 3)[0], "is damaged"),
        (FIX + "Only in new/vllm: extra.py\n", "diff -ruN"),
        (FIX.encode("utf-16"), "not UTF-8"),
        ("<html>Not found</html>", "holds no unified diff"),
    ],
)
def test_a_diff_that_does_not_fit_changes_nothing_and_says_why(tree, saved, says):
    result = tree.rewrite(fix=[tree.diff(saved)])
    assert result.outcomes["fix"].verdict == "broken"
    assert says in result.outcomes["fix"].reason
    assert not result.files


def test_tests_and_docs_are_skipped_and_listed(tree):
    paths = ("tests/vllm/test_m.py", "docs/m.md", "README.md", "vllm/notes.md")
    diff = tree.diff(FIX + "".join(unified("a\n", "b\n", f"a/{p}", f"b/{p}") for p in paths))
    assert tree.after(diff) == FIXED
    assert read_diff(diff).skipped == paths


def test_the_python_half_of_a_diff_can_be_asked_about(tree):
    diff = tree.diff(FIX + unified("a\n", "b\n", "a/csrc/k.cu", "b/csrc/k.cu"))
    assert tree.after(Diff(diff.path, python_only=True)) == FIXED


def test_half_of_a_diff_upstream_is_neither(tree):
    diff = tree.diff(unified(SOURCE, FIXED.replace("LIMIT = 10", "LIMIT = 11")))
    tree.write("vllm/m.py", FIXED)
    assert "but the rest is not" in tree.match(diff).reason


def test_a_diff_is_upstream_although_nearby_lines_have_changed_since(tree):
    tree.write("vllm/m.py", FIXED.replace("note(used)", "log(used)"))
    assert tree.match(tree.diff(FIX)).verdict == "upstream"
    tree.write("vllm/m.py", SOURCE.replace("note(used)", "log(used)"))
    assert tree.match(tree.diff(FIX)).verdict == "broken"


def test_of_twins_the_one_under_the_heading_is_changed(tree):
    body = "    a = 1\n    b = 2\n    c = 3\n"
    before = f"class A:\n{body}class B:\n{body}"
    tree.write("vllm/m.py", before)
    hunk = "@@ -2,3 +2,3 @@ class B:\n     a = 1\n-    b = 2\n+    b = 5\n     c = 3\n"
    diff = tree.diff(f"--- a/vllm/m.py\n+++ b/vllm/m.py\n{hunk}")
    after = tree.after(diff)
    assert after == f"class A:\n{body}class B:\n{body.replace('2', '5')}"
    tree.write("vllm/m.py", after)
    assert tree.match(diff).verdict == "upstream"


def test_a_series_builds_on_itself_and_retires_from_the_front(tree):
    again = FIXED.replace("used, 0)", "used, 1)")
    series = {"one": [tree.diff(FIX, "1.patch")], "two": [tree.diff(unified(FIXED, again))]}
    for installed, verdicts in [
        (SOURCE, ["applies", "applies"]),
        (FIXED, ["upstream", "applies"]),
        (again, ["upstream", "upstream"]),
    ]:
        tree.write("vllm/m.py", installed)
        assert [o.verdict for o in tree.rewrite(**series).outcomes.values()] == verdicts


def test_two_copies_of_a_fix_collide_until_both_are_upstream(tree):
    twins = {name: [tree.diff(FIX, name)] for name in "ab"}
    assert "patch a changes the same lines" in tree.rewrite(**twins).outcomes["b"].reason
    tree.write("vllm/m.py", FIXED)
    assert {o.verdict for o in tree.rewrite(**twins).outcomes.values()} == {"upstream"}


def test_an_edit_names_the_diff_that_took_its_line(tree):
    result = tree.rewrite(mine=[edit("budget -= used", "budget = 0")], fix=[tree.diff(FIX)])
    assert "patch fix changes the same lines" in result.outcomes["mine"].reason


def test_what_git_itself_writes_for_a_series_of_commits(tree):
    def git(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
        return subprocess.run(command, cwd=tree.root, capture_output=True, check=True).stdout

    def commit():
        git("add", "vllm")
        git("commit", "-m", "A change")

    tree.write("vllm/old.py", "a = 1\nb = 2\n")
    tree.write("vllm/gone.py", "c = 3\n")
    git("init")
    commit()
    tree.write("vllm/m.py", FIXED)
    tree.write("vllm/new/__init__.py", "")
    tree.write("vllm/new/part.py", "x = 1")
    commit()
    git("mv", "vllm/old.py", "vllm/moved.py")
    git("rm", "vllm/gone.py")
    tree.write("vllm/m.py", FIXED.replace("used, 0)", "used, 1)"))
    commit()
    saved = [git("format-patch", "--stdout", "HEAD~2"), git("diff", "HEAD~2")]
    assert [tree.match(tree.diff(text)).verdict for text in saved] == ["upstream"] * 2
    git("checkout", "HEAD~2")
    for text in saved:
        files = tree.rewrite(fix=[tree.diff(text)]).files
        assert {path: file.after for path, file in files.items()} == {
            "vllm/m.py": FIXED.replace("used, 0)", "used, 1)"),
            "vllm/new/__init__.py": "",
            "vllm/new/part.py": "x = 1\n",
            "vllm/moved.py": "a = 1\nb = 2\n",
            "vllm/old.py": None,
            "vllm/gone.py": None,
        }


LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "d\n", "\n"]), min_size=1, max_size=30)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(LINES, LINES)
def test_any_diff_gives_the_text_that_it_was_made_from(tmp_path_factory, before, after):
    tree = Tree(tmp_path_factory.getbasetemp() / "any")
    before, after = "".join(before), "".join(after)
    tree.write("vllm/m.py", before)
    if before != after:
        assert tree.after(tree.diff(unified(before, after))) == after
        tree.write("vllm/m.py", after)
        assert tree.match(tree.diff(unified(before, after))).verdict == "upstream"


AWKWARD = dedent("""\
    class A:
        @decorate(
    1)
        def f(
            self, text="def g(): #",
        ):
            x = [
    1]
            y = 1 + \\
    2
    # A comment at the margin
            return \'\'\'
    class B: \\\'\'\'\'
        if x:
            async def f(self): ...
        def g(self):
            def f(): ...
    """)


@pytest.mark.parametrize("text", [AWKWARD, Path(inspect.__file__).read_text()], ids=["odd", "long"])
def test_the_outline_agrees_with_the_parser(text):
    def definitions(node, path):
        for child in ast.iter_child_nodes(node):
            if hasattr(child, "decorator_list"):
                yield (*path, child.name), child
                yield from definitions(child, (*path, child.name))
            else:
                yield from definitions(child, path)

    expected, outline = {}, Outline(text)
    for path, node in definitions(ast.parse(text), ()):
        expected.setdefault(path, []).append(ast.dump(node))
    for path, nodes in expected.items():
        pieces = [text[start:end] for start, end in outline.spans(path)]
        parsed = [ast.parse(f"if 1:\n{p}" if p[0] == " " else p).body[0] for p in pieces]
        assert [ast.dump(n.body[0] if isinstance(n, ast.If) else n) for n in parsed] == nodes
