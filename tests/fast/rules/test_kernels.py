"""Only a declared pack replaces and watches kernels, so these run through `check` alone."""

import itertools
from pathlib import Path

import pytest

from upgrades import _write_release, command

KERNELS = """
from vllm.triton_utils import tl, triton
from vllm.helpers import outer
SALT = tl.constexpr(1)
PLAIN = 1
@triton.jit
def draw(logits_ptr, stride, BLOCK: tl.constexpr):
    outer(logits_ptr + SALT + PLAIN)
@triton.jit(do_not_specialize=["n"])
def verify(n): shared(n)
@triton.jit
def shared(n): return n + 1
@triton.jit
def mamba(n): return 0
"""
HELPERS = """
from vllm.triton_utils import triton
@triton.jit
def outer(x): return inner(x)
@triton.jit
def inner(x): return x * 2
"""
BEFORE = {"m": KERNELS, "helpers": HELPERS, "triton_utils": "tl = triton = None"}
PACK = """
from vllm_compat import *
patch = Patch("toy", why="A reason.", remove_when=released(">=99"))
def draw(grid, logits, block): ...
patch.replace_kernel("vllm.m:draw", draw)
patch.watch_kernels({watched}, reproduced=["vllm.m:verify"], uncovered=["vllm.m:mamba"])
"""
NEW = "\n@triton.jit\ndef added(x): ..."
_numbers = itertools.count()


@pytest.fixture
def check(tmp_path, monkeypatch):
    def check(after, watched="'vllm.m'"):
        name = f"kernel_pack_{next(_numbers)}"
        Path(f"{name}.py").write_text(PACK.format(watched=watched))
        monkeypatch.syspath_prepend(Path.cwd())
        _write_release("old", "0.1.0", BEFORE)
        _write_release("new", "0.2.0", {k: v for k, v in (BEFORE | after).items() if v})
        report = command("check", "--pack", name, "--vllm", "old", "--vllm", "new")
        old, new = report.findings
        return old, new, report.code

    return check


def edited(old, new):
    assert old in KERNELS + HELPERS
    return {"m": KERNELS.replace(old, new), "helpers": HELPERS.replace(old, new)}


@pytest.mark.parametrize(
    ("after", "verdict", "named"),
    [
        ({}, "ok", ""),
        (edited("PLAIN = 1", "PLAIN = 2"), "ok", ""),
        (edited("return 0", "return 1"), "ok", ""),
        ({"helpers": HELPERS + NEW}, "ok", ""),
        ({"m2": HELPERS + NEW}, "ok", ""),
        ({"m": KERNELS + "\ndef added(x): ..."}, "ok", ""),
        ({"m": KERNELS + NEW}, "missing", "nothing stands in for the kernel vllm.m:added"),
        ({"m": KERNELS + "\nif tl:" + NEW.replace("\n", "\n ")}, "missing", "vllm.m:added"),
        ({"m": KERNELS + "\nclass C:" + NEW.replace("\n", "\n ")}, "missing", "vllm.m:C.added"),
        (edited("x * 2", "x * 3"), "body", "vllm.helpers:inner, which draw uses, has changed"),
        (edited("constexpr(1)", "constexpr(2)"), "body", "vllm.m:SALT, which draw uses"),
        (edited("n + 1", "n + 2"), "body", "vllm.m:shared, which verify uses"),
        (edited(": shared(n)", ": shared(-n)"), "body", "the kernel vllm.m:verify has changed"),
        (edited("stride, ", ""), "body", "changed since"),
        (edited("BLOCK:", "WIDTH:"), "signature", "the new function asks for block"),
    ],
)
def test_a_changed_or_new_kernel_is_named(check, after, verdict, named):
    old, new, code = check(after)
    assert (old["verdict"], new["verdict"]) == ("ok", verdict), new
    assert named in new["detail"]
    assert code == (verdict in ("missing", "signature"))


def test_a_package_is_watched_with_all_that_is_below_it(check):
    old, new, _ = check({"helpers": HELPERS + NEW}, "'vllm'")
    assert old["verdict"] == "ok"
    assert "the kernel vllm.helpers:added" in new["detail"]


def test_a_watch_holds_only_in_its_range(check):
    assert check({"m": KERNELS + NEW}, "'vllm.m', versions='<0.2'")[1]["verdict"] == "ok"


def test_a_watched_module_that_is_gone_is_no_clean_result(check):
    assert "vllm.helpers, which is gone" in check({"helpers": ""}, "'vllm.helpers'")[1]["detail"]
