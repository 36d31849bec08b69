"""Whatever happens, each symbol is pristine or fully patched, and status() tells the truth."""

import contextlib
import importlib
import sys
import tempfile
import threading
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
