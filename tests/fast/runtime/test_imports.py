"""Import order, aliases, cycles, reloads and other processes."""

import importlib
import importlib.util
import sys

import pytest

import vllm_compat
from vllm_compat import PatchError

A = "def f(): return 'old'\ndef g(): return 'old'"
WRAP = """
p = patch("p")
@p.wrap("a:f")
def _(original):
    return lambda: original() + "+p"
"""


def test_import_of_the_package_alone_changes_nothing(box):
    box.write(a=A)
    box.pack(WRAP)
    script = "import sys, vllm_compat, a; print(a.f(), 'pack' in sys.modules)"
    assert box.run(script).stdout == "old False\n"
    assert box.run("import vllm_compat.auto, a; print(a.f())").stdout == "old+p\n"


def test_applies_lazily_and_once(box):
    box.write(a=A)
    box.pack(WRAP)
    assert box.record("p").state == "selected"
    vllm_compat.apply()
    assert "a" not in sys.modules
    assert box.record("p").state == "pending"
    a = box.load("a")
    vllm_compat.apply()
    assert (a.f(), box.record("p").state) == ("old+p", "active")
    assert type(a.__loader__) is type(a.__spec__.loader) is importlib.machinery.SourceFileLoader


@pytest.mark.parametrize("host_first", [True, False])
def test_from_imports_end_the_same_in_either_order(box, host_first):
    box.write(a=A, b="from a import f as renamed")
    box.pack(WRAP)
    if host_first:
        box.load("b")
    b = box.applied("b")
    assert b.renamed() == "old+p"
    vllm_compat.revert()
    assert b.renamed is box.load("a").f
    assert b.renamed() == "old"


def test_the_replacements_saved_original_is_left_alone(box):
    box.write(a=A, new="from a import f as saved\ndef f(): return saved() + '+new'")
    box.pack("p = patch('p'); p.replace('a:f', 'new:f')")
    assert box.applied("a").f() == "old+new"


def test_replacement_module_may_be_imported_first(box):
    box.write(a=A, new="import a\ndef f(): return 'new'")
    box.pack("p = patch('p'); p.replace('a:f', 'new:f')")
    assert box.applied("new").a.f() == "new"


def test_factory_that_imports_a_half_done_consumer_waits_for_it(box):
    box.write(a=A, consumer="from a import f\nSUFFIX = '+late'")
    box.pack("""
        p = patch("p")
        @p.wrap("a:f")
        def _(original):
            from consumer import SUFFIX
            return lambda: original() + SUFFIX
    """)
    assert box.applied("consumer").f() == "old+late"


def test_peers_in_a_cycle_and_modules_that_the_factory_imports_are_repaired(box):
    box.write(top__a=A + "\nimport peer", peer="from top.a import f")
    box.write(helper="import top.a\nf = top.a.f")
    box.pack("""
        p = patch("p")
        @p.wrap("top.a:f")
        def _(original):
            import helper
            return lambda: "new"
    """)
    box.applied("top.a")
    assert box.load("peer").f() == box.load("helper").f() == "new"


def test_plugin_that_loads_during_the_targets_import_applies_at_its_end(box):
    box.write(a="def f(): return 'early'\nimport vllm_compat\nSEEN = vllm_compat.apply()\n" + A)
    box.pack(WRAP)
    a = box.load("a")
    assert [r.state for r in a.SEEN if r.id == "p"] == ["pending"]
    assert a.f() == "old+p"
    assert type(a.__spec__) is importlib.machinery.ModuleSpec


def test_pack_that_applies_before_it_has_declared(box):
    box.write(a=A)
    box.pack("import vllm_compat; vllm_compat.apply()\n" + WRAP)
    box.load("pack")
    assert box.load("a").f() == "old+p"


def test_reexport_and_definition_are_one_symbol(box):
    box.write(top="from top.a import f", top__a=A)
    box.pack("""
        p, q = patch("p"), patch("q")
        p.wrap("top:f")(lambda original: lambda: original() + "+p")
        q.wrap("top.a:f")(lambda original: lambda: original() + "+q")
    """)
    top = box.applied("top")
    assert top.f() == top.a.f() == "old+p+q"
    assert box.record("p").state == box.record("q").state == "active"
    vllm_compat.revert()
    assert top.f() == top.a.f() == "old"


def test_function_of_another_package_changes_only_where_named(box):
    box.write(a=A, user="from a import f")
    box.pack("p = patch('p'); p.replace('user:f', lambda: 'new')")
    assert (box.applied("user").f(), box.load("a").f()) == ("new", "old")


def test_lazy_facade_is_followed_to_the_definition(box):
    lazy = "import importlib\ndef __getattr__(n):\n if n != 'f': raise AttributeError(n)\n"
    box.write(top=lazy + " return importlib.import_module('top.a').f", top__a=A)
    box.pack("p = patch('p'); p.replace('top:f', lambda: 'new')")
    assert box.applied("top").f() == box.load("top.a").f() == "new"


def test_reload_is_patched_again_and_revert_reaches_old_aliases(box):
    box.write(a=A, b="from a import f")
    box.pack(WRAP)
    b, a = box.applied("b"), box.load("a")
    importlib.reload(a)
    assert (a.f(), b.f(), box.record("p").state) == ("old+p", "old+p", "active")
    vllm_compat.revert()
    assert a.f() == b.f() == "old"


def test_module_that_replaces_itself(box):
    box.write(real=A, a="import sys, real\nsys.modules[__name__] = real")
    box.pack(WRAP)
    assert box.applied("a").f() == "old+p"


def test_bypassed_hook_is_reported_and_the_next_apply_catches_up(box):
    box.write(a=A)
    box.pack(WRAP)
    vllm_compat.apply()
    spec = importlib.util.spec_from_file_location("a", box.root / "a.py")
    a = sys.modules["a"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(a)
    assert "already imported" in box.record("p").reason
    vllm_compat.apply()
    assert a.f() == "old+p"


def test_target_that_runs_as_main_is_reported(box):
    report = "print([r.reason for r in vllm_compat.status() if r.id == 'p'])"
    box.write(a=f"import vllm_compat.auto\n{A}\n{report}")
    box.pack(WRAP)
    script = "import runpy; runpy.run_module('a', run_name='__main__', alter_sys=True)"
    assert "runs as __main__" in box.run(script).stdout


FAILING = """
p = patch("p")
p.replace("a:f", lambda: "new")
p.replace("c:renamed", lambda: "new")
"""


def test_failure_rolls_back_and_a_retry_fails_without_running_the_module_again(box):
    box.write(a=A, b="from a import f", runs="count = 0", c="import runs; runs.count += 1")
    box.pack(FAILING)
    b = box.applied("b")
    assert (b.f(), box.record("p").state) == ("new", "pending")
    for _ in range(2):
        with pytest.raises(PatchError, match="c:renamed") as raised:
            box.load("c")
        assert not isinstance(raised.value, ImportError)
    with pytest.raises(PatchError):
        vllm_compat.apply()
    assert (b.f(), box.load("a").f()) == ("old", "old")
    vllm_compat.revert()
    assert box.load("c").runs.count == 1


def test_warn_mode_logs_and_goes_on(box, caplog):
    box.write(a=A, c="")
    box.pack(FAILING)
    box.set(ON_ERROR="warn")
    box.applied("c")
    assert (box.load("a").f(), box.record("p").state) == ("old", "failed")
    assert caplog.text.count("c:renamed") == 1


def test_module_that_the_install_lacks_fails_at_once(box):
    box.write(top__a=A)
    box.pack("p = patch('p'); p.replace('top.moved:f', lambda: 0)")
    with pytest.raises(PatchError, match=r"no module top\.moved"):
        vllm_compat.apply()


def test_pack_that_does_not_import_fails_the_plugin_call_not_its_import(box):
    box.pack("import not_installed")
    from vllm_compat import _plugin

    _plugin.load_early()
    with pytest.raises(PatchError, match=r"pack 'pack' does not load.*not_installed"):
        _plugin.load()
    box.set(DISABLE="all")
    _plugin.load()
    assert {record.state for record in vllm_compat.status()} == {"skipped"}


@pytest.mark.parametrize("first", ["a", "b"])
def test_wraps_stack_by_order_then_id_whatever_the_import_order(box, first):
    box.write(a="class C:\n def m(self): return 'old'", b="from a import C")
    box.pack("""
        patches = [patch("z"), patch("y"), patch("x", order=1), patch("r")]
        for p, target in zip(patches, ["a:C.m", "b:C.m", "a:C.m"]):
            p.wrap(target)(lambda original, id=p.id: lambda self: f"{original(self)}+{id}")
        patches[3].replace("b:C.m", lambda self: "new")
    """)
    if first == "b":
        box.load("b")
    box.applied("a")
    assert box.load("b").C().m() == "new+y+z+x"


@pytest.mark.parametrize("gate", ["None", "lambda: True"])
def test_two_replacements_conflict_naming_both(box, gate):
    box.write(a=A)
    box.pack(f"""
        one, two = patch("acme.one"), patch("other.two", when={gate})
        one.replace("a:f", lambda: 1)
        two.replace("a:f", lambda: 2)
    """)
    a = box.load("a")
    with pytest.raises(PatchError, match=r"acme\.one.*other\.two"):
        vllm_compat.apply()
    assert a.f() == "old"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_are_patched_too(box, method):
    box.write(a=A)
    box.pack(WRAP)
    done = box.run(f"""
        import multiprocessing

        def work():
            import a
            print(a.f())

        if __name__ == "__main__":
            import vllm_compat.auto
            child = multiprocessing.get_context({method!r}).Process(target=work)
            child.start()
            child.join()
    """)
    assert done.stdout == "old+p\n", done.stderr


def test_changed_settings_are_selected_anew(box):
    box.write(a=A)
    box.pack(WRAP)
    a = box.applied("a")
    box.set(DISABLE="p")
    vllm_compat.apply()
    assert (a.f(), box.record("p").state) == ("old", "skipped")


def test_only_what_the_new_code_reaches_counts_as_its_saved_original(box):
    box.write(
        a=A,
        acme__helper="from a import f\ndef fallback(): return f()",
        acme__new="""
            from a import f as unrelated
            from acme import helper
            def f(): return helper.fallback() + '+new'
            def g(): return unrelated()
        """,
    )
    box.pack("p = patch('p'); p.replace('a:f', 'acme.new:f'); p.replace('a:g', 'acme.new:g')")
    assert box.applied("a").g() == "old+new"


@pytest.mark.parametrize("host_first", [True, False])
def test_a_factorys_from_import_of_another_target_is_repaired(box, host_first):
    box.write(a=A)
    box.pack(WRAP + "@patch('z').wrap('a:g')\ndef _(_):\n from a import f\n return lambda: f()")
    if host_first:
        box.load("a")
    assert box.applied("a").g() == "old+p"


def test_a_constant_is_repaired_only_where_it_was_imported(box):
    box.write(
        a="LIMIT = 5", b="from a import (\n LIMIT,\n)", c="LIMIT = 5", d="from a import LIMIT"
    )
    box.pack("patch('p').replace('a:LIMIT', 6)")
    b, c = box.load("b"), box.load("c")
    d = box.applied("d")
    assert (b.LIMIT, c.LIMIT, d.LIMIT) == (6, 5, 6)
    vllm_compat.revert()
    assert (b.LIMIT, d.LIMIT) == (5, 5)


def test_a_packs_submodule_may_apply_before_it_has_declared(box):
    box.write(a=A)
    box.pack("import vllm_compat; vllm_compat.apply()\n" + WRAP, "acme__area")
    box.set(PACKS="acme")
    box.load("acme.area")
    assert box.load("a").f() == "old+p"
