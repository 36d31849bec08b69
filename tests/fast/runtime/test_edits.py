"""Edits and diffs in a running process, on toy modules."""

import difflib
import inspect
import json
import linecache
import os
import py_compile
import sys
import traceback
from pathlib import Path
from textwrap import dedent

import pytest

import vllm_compat
from vllm_compat import PatchError
from vllm_compat._runtime import session

A = dedent("""\
    import contextlib, functools

    LIMIT = 1

    class Base:
        def name(self):
            return "base"

    class C(Base):
        size = 1
        __secret = "s"

        def name(self):
            return super().name() + "+old" + self.__secret

        def plain(self):
            return "plain"

        @property
        def shape(self):
            return "old shape"

    def f(x=1):
        x += 1
        x *= 10
        return x

    @functools.cache
    def cached():
        return "old"

    @contextlib.contextmanager
    def managed():
        yield "old"

    def make(n):
        def inner():
            return n + 1
        return inner

    made = make(1)
    TABLE = {"f": f}

    def last():
        raise ValueError("last")
    """)
LONGER = "p = patch('p'); p.edit('a:f', old='x += 1', new='x += 1\\nx += 1')"
both_orders = pytest.mark.parametrize("imported", [False, True], ids=["before", "after"])


def start(box, pack, imported=False):
    box.write(a=A)
    box.pack(pack)
    if imported:
        box.load("a").cached()
    return box.applied("a")


@both_orders
def test_an_edit_reaches_every_reference_and_reverts(box, imported):
    a = start(box, LONGER, imported)
    assert (a.f(), a.TABLE["f"](), box.record("p").state) == (30, 30, "active")
    assert box.record("p").warnings == ()
    vllm_compat.revert()
    assert (a.f(), a.TABLE["f"]()) == (20, 20)
    assert inspect.getsource(a) == A
    assert inspect.getsource(a.last).startswith("def last")
    assert "VCOMPAT_EARLY" not in os.environ


@both_orders
@pytest.mark.parametrize(
    ("target", "old", "new", "call", "result"),
    [
        ("C.name", "+old", "+new", "C().name()", "base+news"),
        ("C.name", "super().name()", "'none'", "C().name()", "none+olds"),
        ("C.plain", '"plain"', "super().name()", "C().plain()", "base"),
        ("C", "old shape", "new shape", "C().shape", "new shape"),
        ("cached", '"old"', '"new"', "cached()", "new"),
        ("managed", '"old"', '"new"', "managed().__enter__()", "new"),
        ("make", "n + 1", "n + 5", "made(), make(2)()", (6, 7)),
    ],
)
def test_super_closures_and_decorators_stay_intact(box, imported, target, old, new, call, result):
    a = start(box, f"patch('p').edit('a:{target}', old={old!r}, new={new!r})", imported)
    assert eval(call, vars(a)) == result
    vllm_compat.revert()
    pristine = {}
    exec(A, pristine)
    assert eval(call, vars(a)) == eval(call, pristine)


@both_orders
def test_source_and_tracebacks_show_the_edited_text(box, imported):
    a = start(box, LONGER, imported)
    for forget in (linecache.checkcache, linecache.clearcache):
        forget()
        assert inspect.getsource(a.f).count("x += 1") == 2
        assert inspect.getsource(a.last).startswith("def last")
        with pytest.raises(ValueError, match="last") as raised:
            a.last()
        assert traceback.extract_tb(raised.tb)[-1].line == 'raise ValueError("last")'


def test_an_uncaught_error_shows_the_edited_line(box):
    box.write(a=A)
    box.pack("patch('p').edit('a:f', old='x += 1', new='x /= len(()) * 7')")
    done = box.run("""
        import threading, vllm_compat.auto, a
        thread = threading.Thread(target=a.f); thread.start(); thread.join()
        a.f()
    """)
    assert done.stderr.count("x /= len(()) * 7") == 2, done.stderr


def test_a_warm_pyc_neither_wins_nor_is_written_and_a_later_run_is_pristine(box, monkeypatch):
    box.write(a=A)
    box.pack(LONGER)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(box.root / "cache"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    pyc = Path(py_compile.compile(box.root / "a.py"))
    warm, script = pyc.read_bytes(), "import vllm_compat.auto, a; print(a.f())"
    assert [box.run(script).stdout for _ in range(2)] == ["30\n"] * 2
    [stored] = (box.root / "cache" / "vllm_compat").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert box.run(script).stdout == "30\n"
    assert (pyc.read_bytes(), (box.root / "a.py").read_text()) == (warm, A)
    box.set(DISABLE="p")
    assert box.run(script).stdout == "20\n"


def test_a_cached_removal_condition_follows_the_source(box, monkeypatch):
    box.write(a="from b import f", b="def f(): return 'old'")
    box.pack("patch('p', remove_when=source_contains('a:f', 'fix')).edit('a:f', old='old', new='')")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(box.root / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert [box.record("p").state for _ in range(2)] == ["selected"] * 2
    assert any((box.root / "cache" / "vllm_compat").iterdir())
    box.write(b="def f(): return 'old', 'fix'")
    assert box.record("p").state == "obsolete"
    monkeypatch.undo()


@both_orders
def test_edits_compose_and_wraps_go_on_top(box, imported):
    pack = f"""
        patch('w').wrap('a:f')(lambda original: lambda: -original())
        patch('q').edit('a:f', old='10', new='100')
        {LONGER}
    """
    assert start(box, pack, imported).f() == -300
    box.set(DISABLE="p")
    assert box.applied("a").f() == -200


def test_overlapping_edits_both_fail(box):
    with pytest.raises(PatchError, match=r"(?s)Patch p .*patch q changes.*Patch q .*patch p chan"):
        start(box, f"{LONGER}\npatch('q').edit('a:f', old='+= 1', new='-= 1')")
    assert box.load("a").f() == 20


def test_an_edit_that_does_not_match_shows_the_code_and_takes_its_patch_out(box):
    box.set(ON_ERROR="warn")
    a = start(box, f"{LONGER}; p.edit('a:f', old='x *= 11', new=''); p.replace('a:last', str)")
    assert "25 |     x *= 10\nTo run without it" in box.record("p").reason
    assert (box.record("p").state, a.f(), a.last is str) == ("failed", 20, False)


@both_orders
def test_a_wrap_that_fails_takes_its_patchs_edits_out(box, imported):
    box.set(ON_ERROR="warn")
    assert start(box, f"{LONGER}; p.wrap('a:last')(lambda original: 1 / 0)", imported).f() == 20


CLASS_LEVEL = "q = patch('q'); q.edit('a:C', old='size = 1', new='size = 2')"


@pytest.mark.parametrize(
    "deep", [CLASS_LEVEL, "patch('q').edit('a', old='LIMIT = 1', new='LIMIT = 2')"]
)
def test_beyond_function_bodies_an_imported_module_is_too_late(box, deep):
    with pytest.raises(PatchError, match=r"Patch q .*a is already imported.*VCOMPAT_EARLY=1"):
        start(box, f"{LONGER}\n{deep}", imported=True)
    a = box.load("a")
    assert (a.C.size, a.LIMIT, a.f(), box.record("p").state) == (1, 1, 30, "active")


def test_a_class_level_edit_outlasts_revert_whole_and_says_so(box, caplog):
    a = start(box, f"{LONGER}\n{CLASS_LEVEL}; q.edit('a:f', old='10', new='100')")
    assert (a.C.size, a.f()) == (2, 300)
    vllm_compat.revert()
    assert (a.C.size, a.f()) == (2, 200)
    assert "Patch q: a has already run with its edits" in caplog.text
    assert box.applied("a").f() == 300
    assert box.record("q").state == "active"


def test_a_late_edit_of_what_has_already_run_warns(box):
    start(box, "patch('p').edit('a:make', old='return inner', new='return None')", imported=True)
    assert "make already ran unedited" in box.record("p").warnings[0]


def test_a_late_edit_that_an_existing_closure_cannot_take_fails(box):
    with pytest.raises(PatchError, match="inner was made before"):
        start(box, "patch('p').edit('a:make', old='n + 1', new='7')", imported=True)


def test_a_module_that_is_half_imported_is_edited_at_its_end(box):
    box.write(b="import vllm_compat.auto\ndef f(): return 1")
    box.pack("patch('p').edit('b:f', old='1', new='2')")
    assert box.run("import b; print(b.f())").stdout == "2\n"


def test_a_reload_keeps_the_edit(box):
    import importlib

    assert importlib.reload(start(box, CLASS_LEVEL)).C.size == 2
    assert box.record("q").state == "active"


def test_gates_choose_between_edits_of_one_line(box):
    pack = """
        patch('no', when=lambda: False).edit('a:C', old='size = 1', new='size = 2')
        patch('yes', when=lambda: True).edit('a:C', old='size = 1', new='size = 3')
    """
    assert start(box, pack).C.size == 3
    assert [box.record(name).state for name in ("no", "yes")] == ["skipped", "active"]


def test_a_gate_may_import_the_module_that_it_decides(box):
    box.write(runs="count = 0", b="import runs; runs.count += 1\ndef f(): return 1")
    box.pack("patch('p', when=lambda: __import__('b').f()).edit('b:f', old='1', new='2')")
    assert (box.applied("b").f(), box.load("runs").count) == (2, 1)


def test_edits_join_the_digest(box):
    box.write(a=A)
    box.pack("import os; patch('p').edit('a:f', old='10', new=os.environ['NEW'])")
    salts = set()
    for new in ("11", "12", "11"):
        os.environ["NEW"] = new
        sys.modules.pop("pack", None)
        box.applied("a")
        salts.add(session.current().salt())
        vllm_compat.revert()
    assert len(salts) == 2


@pytest.mark.parametrize(
    ("rival", "state"),
    [("lambda: 0", "superseded"), ("(lambda old: lambda: -old())(a.f)", "active")],
)
def test_an_edit_is_active_only_while_its_function_is_called(box, rival, state):
    box.write(rival=f"import a\na.f = {rival}")
    start(box, LONGER)
    box.load("rival")
    assert box.record("p").state == state


def test_an_edit_is_lost_where_its_only_user_is_given_another_function(box):
    box.write(up__user="from up.a import f\ndef run(): return f()")
    box.write(rival="import up.user\nup.user.f = lambda: 0")
    box.pack("patch('p').edit('up.a:last', old='last\"', new='\"')")
    box.pack("patch('q').edit('up.a:f', old='10', new='11')", "more")
    box.write(up__a=A.replace('TABLE = {"f": f}', ""))
    box.applied("rival")
    assert [box.record(name).state for name in "pq"] == ["active", "superseded"]


def test_a_required_edit_under_a_replacement_fails(box):
    pack = "patch('r').replace('a:f', lambda x=1: 0)\n" + LONGER.replace(
        "'p'", "'p', required=True"
    )
    with pytest.raises(PatchError, match="patch r has replaced a:f"):
        start(box, pack)


def test_with_no_edit_in_force_the_matcher_is_not_loaded(box):
    box.write(a=A)
    box.pack("patch('w').wrap('a:f')(lambda original: original)")
    box.pack("patch('off', when=lambda: False).edit('a:f', old='10', new='11')", "gated")
    done = box.run("import sys, vllm_compat.auto, a; print(*sys.modules)")
    loaded = {name.rpartition(".")[2] for name in done.stdout.split()}
    assert "registry" in loaded
    assert not loaded & {"edits", "hotswap", "unidiff"}


CORE = "import vllm\n\nLIMIT = 1\n\n\ndef f():\n    return 'old'\n"


def diff(path, before, after):
    source = f"a/{path}" if before else "/dev/null"
    lines = before.splitlines(keepends=True), after.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*lines, source, f"b/{path}"))


@pytest.fixture
def fixes(box):
    """A toy vLLM, and a folder of two diffs of which the second builds on the first."""
    box.write(vllm="from vllm import envs", vllm__envs="SIZE = 1\n", vllm__core=CORE)
    box.install("vllm", "0.35.0")
    folder = box.root / "fixes"
    folder.mkdir()
    first = CORE.replace("'old'", "part.NAME").replace("import vllm", "from vllm.new import part")
    (folder / "01 new part.PATCH").write_text(
        diff("vllm/core.py", CORE, first)
        + diff("vllm/new/part.py", "", "NAME = 'new'\n")
        + diff("tests/test_core.py", "a\n", "b\n")
    )
    second = first.replace("NAME", "NAME * 2")
    (folder / "02.diff").write_text(diff("vllm/core.py", first, second))
    for stray in ("._02.diff", "README.md"):
        (folder / stray).write_bytes(b"\0\5")
    box.set(DIFFS=str(folder), DISABLE="pack:builtin")
    return folder


def test_a_folder_of_diffs_applies_in_name_order(box, fixes):
    assert box.applied("vllm.core").f() == "newnew"
    assert [(r.id, r.state) for r in vllm_compat.status()] == [
        ("diff.01-new-part", "active"),
        ("diff.02", "active"),
    ]
    assert inspect.getsource(box.load("vllm.new.part")) == "NAME = 'new'\n"
    assert not (box.root / "vllm" / "new").exists()


def test_a_diff_that_does_not_apply_stops_the_start_and_changes_no_file(box, fixes):
    (fixes / "03.diff").write_text(
        diff("vllm/envs.py", "SIZE = 1\n", "SIZE = 2\n") + diff("vllm/core.py", "x\n", "y\n")
    )
    with pytest.raises(PatchError, match=r"Patch diff\.03 .*does not match vllm/core\.py"):
        vllm_compat.apply()
    assert box.load("vllm.envs").SIZE == 1


def test_a_diff_retires_itself(box, fixes):
    (fixes / "03.diff").write_text(diff("vllm/envs.py", "SIZE = 0\n", "SIZE = 1\n"))
    box.applied("vllm")
    assert box.record("diff.03").state == "obsolete"


def test_a_folder_that_is_not_there_is_an_error(box):
    box.set(DIFFS=str(box.root / "typo"))
    with pytest.raises(PatchError, match=r"VCOMPAT_DIFFS names .*typo: No such file"):
        vllm_compat.apply()


def test_a_declared_diff_is_relative_to_its_file(box, fixes):
    box.set(DIFFS="")
    box.pack("patch('p').diff('fixes/01 new part.PATCH', versions='==0.35.0')")
    assert box.applied("vllm.core").f() == "new"


def test_the_installed_pth_file_reaches_what_vllm_imports_first(box, fixes):
    (fixes / "03.diff").write_text(diff("vllm/envs.py", "SIZE = 1\n", "SIZE = 2\n"))
    script = """
        import importlib.util, sys
        assert importlib.util.find_spec("vllm").origin.endswith("__init__.py")
        assert "vllm_compat._runtime.session" not in sys.modules
        import vllm.core
        print(vllm.envs.SIZE, vllm.core.f())
    """
    assert (done := box.run(script)).stdout == "2 newnew\n", done.stderr
    os.environ["VLLM_PLUGINS"] = "other"
    assert box.run(script).stdout == "1 old\n"
    del os.environ["VLLM_PLUGINS"], os.environ["VCOMPAT_DIFFS"]
    assert box.run("import sys, vllm; print('vllm_compat' in sys.modules)").stdout == "False\n"


def test_the_commands_know_diffs(box, fixes):
    [first, _] = json.loads(box.cli("list", "--apply", "--json").stdout)["patches"]
    assert (first["state"], first["targets"]) == ("active", ["vllm.core", "vllm.new.part"])
    assert first["skipped_files"] == ["tests/test_core.py"]
    shown = box.cli("explain", "diff.02").stdout
    assert "-    return part.NAME\n+    return part.NAME * 2\n" in shown
    assert "is active" in box.cli("verify", "diff.02").stdout


def test_verify_probes_an_edit(box):
    box.write(a=A)
    box.pack(f"{LONGER}\np.probe(lambda: __import__('a').f() == 30)")
    assert "needed and working" in box.cli("verify", "p").stdout
