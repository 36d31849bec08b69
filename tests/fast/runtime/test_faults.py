"""Whatever happens, each symbol is pristine or fully patched, and status() tells the truth."""

import contextlib
import gc
import importlib
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vllm_compat
from sandbox import Sandbox
from vllm_compat import PatchError

MODULES = {
    "a": "def f(): return ''\nclass C:\n def m(self): return ''",
    "b": "def f(): return ''",
    "user": "from a import f, C\nfrom b import f as g",
}
CALLS = {
    "a:f": lambda m: m["a"].f(),
    "a:C.m": lambda m: m["a"].C().m(),
    "b:f": lambda m: m["b"].f(),
}
TARGETS = {"x": ["a:f", "b:f"], "y": ["a:f", "a:C.m"], "z": ["b:f", "a:C.m"]}
PACK = f"""
import faults
patches = []
for id, targets in {TARGETS}.items():
    patches.append(patch(id))
    for target in targets:
        @patches[-1].wrap(target)
        def _(original, id=id, target=target):
            if (id, target) in faults.now:
                raise OSError("injected")
            return lambda *args: original(*args) + id
"""
STEP = st.one_of(
    st.tuples(st.sampled_from(["import", "import", "reload"]), st.sampled_from(list(MODULES))),
    st.tuples(st.sampled_from(["apply", "apply", "revert", "heal"]), st.none()),
    st.tuples(st.just("break"), st.sampled_from([(i, t) for i in TARGETS for t in TARGETS[i]])),
)


def assert_truthful():
    states = {record.id: record.state for record in vllm_compat.status()}
    loaded = [target for target in CALLS if target.partition(":")[0] in sys.modules]
    for target in loaded:
        expected = [
            i for i in TARGETS if target in TARGETS[i] and states[i] in ("active", "pending")
        ]
        assert CALLS[target](sys.modules) == "".join(expected), (target, states)
    for patch_id, targets in TARGETS.items():
        assert states[patch_id] != "superseded"
        if states[patch_id] == "pending":
            assert not set(targets) <= set(loaded)
    if user := sys.modules.get("user"):
        for patch_id in (i for i in TARGETS if states[i] not in ("active", "pending")):
            assert patch_id not in user.f() + user.g() + user.C().m()


@pytest.fixture
def small_heap():
    """Each patch asks the collector who holds the old object, and earlier tests leave millions."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("small_heap")
@settings(max_examples=150)
@given(st.lists(STEP, min_size=4, max_size=14), st.sampled_from(["raise", "warn"]))
def test_random_sequences(steps, on_error):
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder, "box")) as box:
        box.write(faults="now = set()", **MODULES)
        box.pack(PACK)
        box.set(ON_ERROR=on_error)
        faults = box.load("faults").now
        for action, argument in steps:
            with contextlib.suppress(PatchError):
                if action == "import":
                    box.load(argument)
                elif action == "reload" and argument in sys.modules:
                    importlib.reload(sys.modules[argument])
                elif action == "break":
                    faults.add(argument)
                elif action == "heal":
                    faults.clear()
                elif action in ("apply", "revert"):
                    getattr(vllm_compat, action)()
            assert_truthful()
        vllm_compat.revert()
        user = box.load("user")
        assert user.f() + user.g() + user.C().m() == ""


def test_an_interrupt_in_a_factory_leaves_nothing_half_applied(box):
    box.write(a="def f(): return 'old'\ndef g(): return 'old'")
    box.pack("""
        p = patch("p")
        p.replace("a:g", lambda: "new")
        @p.wrap("a:f")
        def _(original):
            raise KeyboardInterrupt
    """)
    a = box.load("a")
    with pytest.raises(KeyboardInterrupt):
        vllm_compat.apply()
    assert (a.f(), a.g(), box.record("p").state) == ("old", "old", "failed")


def test_threads_that_import_at_once_all_get_patched_modules(box):
    names = [f"m{n}" for n in range(6)]
    box.write(**dict.fromkeys(names, "import time; time.sleep(0.01)\ndef f(): return 'old'"))
    box.pack(f"""
        import importlib
        names, patches = {names}, []
        for n, name in enumerate(names):
            patches.append(patch(name))
            @patches[-1].wrap(name + ":f")
            def _(original, n=n):
                for later in names[n + 1:]:
                    importlib.import_module(later)
                return lambda: original() + "+p"
    """)
    barrier, results = threading.Barrier(12), []

    def work(name):
        barrier.wait()
        vllm_compat.apply()
        results.append(importlib.import_module(name).f())

    threads = [threading.Thread(target=work, args=(name,), daemon=True) for name in names * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert results == ["old+p"] * 12


def test_a_child_forked_during_apply_finishes_the_job(box):
    box.write(a="def f(): return 'old'")
    box.pack("""
        import os, threading
        inside, go_on, parent = threading.Event(), threading.Event(), os.getpid()
        p = patch("p")
        @p.wrap("a:f")
        def _(original):
            if os.getpid() == parent:
                inside.set()
                go_on.wait()
            return lambda: original() + "+p"
    """)
    done = box.run("""
        import os, threading
        import a, pack, vllm_compat

        def report():
            print(a.f(), *[r.state for r in vllm_compat.status() if r.id == "p"], flush=True)

        thread = threading.Thread(target=vllm_compat.apply)
        thread.start()
        pack.inside.wait()
        if os.fork() == 0:
            report()
            vllm_compat.apply()
            report()
            os._exit(0)
        os.wait()
        pack.go_on.set()
        thread.join()
        report()
    """)
    assert done.stdout == "old pending\nold+p active\nold+p active\n", done.stderr


@pytest.mark.parametrize("importer", ["factory", "module"])
def test_two_threads_whose_imports_cross_in_a_factory_do_not_deadlock(box, importer):
    box.write(meeting="import threading; point = threading.Barrier(2)")
    crossing = "meeting.point.wait(20); time.sleep({}); importlib.import_module({!r})"
    prelude = "import importlib, time, meeting\n"
    f = "\ndef f(): return 'old'"
    box.write(a=f, b=prelude + (crossing.format(0.1, "a") if importer == "module" else "") + f)
    box.pack(f"""
        import importlib, time, meeting
        @patch("a").wrap("a:f")
        def _(original):
            {crossing.format(0, "b")}
            return lambda: original() + "+p"
        @patch("b").wrap("b:f")
        def _(original):
            {crossing.format(0.1, "a") if importer == "factory" else ""}
            return lambda: original() + "+p"
    """)
    vllm_compat.apply()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda name: box.load(name).f(), "ab")) == ["old+p"] * 2


def test_a_factory_that_loses_a_deadlock_is_run_again(box):
    box.write(a="def f(): return 'old'", meeting="import threading; point = threading.Barrier(2)")
    box.write(b="import meeting; meeting.point.wait(20); import a")
    box.pack("""
        import importlib, sys, time, meeting
        first = [True]
        @patch("a").wrap("a:f")
        def _(original):
            if first and first.pop():
                meeting.point.wait(20)
                time.sleep(0.1)
            importlib.import_module("b")
            return lambda: original() + "+p"
    """)
    vllm_compat.apply()
    with ThreadPoolExecutor(2) as pool:
        a, _ = pool.map(box.load, "ab")
    assert (a.f(), box.record("a").state) == ("old+p", "active")


@pytest.mark.parametrize("held_in", ["module", "factory"])
def test_revert_during_another_threads_import_leaves_nothing_behind(box, held_in):
    box.write(gate="import threading; inside, go_on = threading.Event(), threading.Event()")
    hold = "import gate; gate.inside.set(); gate.go_on.wait(20)"
    box.write(a=f"{hold if held_in == 'module' else ''}\ndef f(): return 'old'")
    box.pack(f"""
        p = patch("p")
        p.edit("a:f", old="old", new="edited")
        @p.wrap("a:f")
        def _(original):
            {hold}
            return lambda: original() + "+p"
    """)
    gate = box.applied("gate")
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(box.load, "a")
        assert gate.inside.wait(20)
        vllm_compat.revert()
        gate.go_on.set()
        assert loading.result().f() == "old"


def test_apply_and_revert_beside_a_thread_that_keeps_importing(box):
    names = [f"m{n}" for n in range(150)]
    box.write(base="def f(): return 'old'")
    box.write(**dict.fromkeys(names, "from base import f\ndef g(): return 'old'"))
    box.pack(f"""
        for target in ["base:f", *(name + ":g" for name in {names})]:
            patch(target.replace(":", ".")).wrap(target)(lambda f: lambda: f() + "+p")
    """)
    box.set(DISABLE="pack:builtin")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(lambda: [box.load(name) for name in names])
            while not loading.done():
                vllm_compat.apply()
                vllm_compat.revert()
    finally:
        sys.setswitchinterval(interval)
    assert {call() for module in loading.result() for call in (module.f, module.g)} == {"old"}
