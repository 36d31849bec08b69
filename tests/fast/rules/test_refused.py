"""`check` refuses what the runtime refuses, in the same words, and accepts what that accepts."""

import sys

import pytest

from refusal_cases import ACCEPTED, DONOR, MODULES, REFUSED
from sandbox import Sandbox
from upgrades import Upgrade, command, test_check_and_scan_agree  # noqa: F401

TABLE = "A = {}\nALL = {**A}"
KERNEL = "import triton\n@triton.jit\ndef f(x): ..."
READER = "import inspect\ndef f(): ...\ndef g(): return inspect.getsource(f)"
METHOD = "class C:\n def f(self): ..."


def declared(name, before, after, code, verdict, **more):
    more.setdefault("target", "vllm.m:f")
    return Upgrade(name, before, after, code, verdict, condition="released('>=99')", **more)


def in_class(name, code, verdict, **more):
    return declared(name, METHOD, METHOD, code, verdict, target="vllm.m:C.f", **more)


CASES = [
    declared(
        "upstream starts to read its source",
        "def f(): ...",
        READER,
        "def new(original): return lambda: original()",
        "refused",
        action="wrap",
        finding={"detail": "vllm/m.py:3 has its source read", "next_step": "will refuse it"},
    ),
    declared("a replacement is read instead", "def f(): ...", READER, "def new(): ...", "ok"),
    declared(
        "upstream starts to merge it",
        "A = {}",
        TABLE,
        "def new(original): return {**original}",
        "refused",
        action="wrap",
        target="vllm.m:A",
        finding={"detail": "into ALL (vllm/m.py:2)", "on_base": False},
    ),
    declared("it becomes a kernel", "def f(x): ...", KERNEL, "def new(x): ...", "refused"),
    Upgrade(
        "a plain assignment is not ours to refuse",
        "def f(x): ...",
        KERNEL,
        "def new(x): ...",
        "refused",
        target="vllm.m:f",
        scanned="body",
    ),
    in_class(
        "a bare super() outside a class",
        "def new(self): return super()",
        "refused",
        finding={"detail": "super(C, self)", "on_base": True},
    ),
    in_class("super() with arguments", "def new(self): return super(C, self).f()", "ok"),
    in_class(
        "a bare super() in a method that is borrowed",
        "class Mine:\n def f(self): return super().f()\nnew = Mine.f",
        "ok",
    ),
    in_class("what source does not show", "import lib\nnew = lib.make()", "unknown", scanned="ok"),
    declared(
        "a bare super() in no method's place", *["def f(): ..."] * 2, "def new(): super()", "ok"
    ),
    declared(
        "a bare super() in a class for an inner class",
        *["class C:\n class f: ..."] * 2,
        "class new:\n def __init__(self): super().__init__()",
        "ok",
        target="vllm.m:C.f",
    ),
]


@pytest.fixture
def toy(tmp_path):
    had_torch = "torch" in sys.modules
    with Sandbox(tmp_path / "box") as box:
        box.write(**{name.replace(".", "__"): text for name, text in MODULES.items()}, donor=DONOR)
        yield box
    if not had_torch:
        sys.modules.pop("torch", None)


@pytest.mark.parametrize("change", [*REFUSED, *ACCEPTED])
def test_check_and_the_runtime_agree(toy, change):
    toy.pack(f"p = patch('p'); p.{change}")
    report = command("check", "--pack", "pack", "--vllm", str(toy.root))
    toy.set(ON_ERROR="warn")
    toy.applied(change.split("'")[1].partition(":")[0])
    record = toy.record("p")
    refusals = [finding for finding in report.findings if finding["verdict"] == "refused"]
    assert bool(report.code) == bool(refusals) == (record.state == "failed") == (change in REFUSED)
    for finding in refusals:
        assert f"{finding['target']}: {finding['detail'].partition('; ')[0]}" in record.reason
