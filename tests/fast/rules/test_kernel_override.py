from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

KERNEL = "@triton.jit\ndef k({0}): ...\ndef launch():\n    k[grid]({0}, num_warps=4)"
DISPATCHER = {"triton_utils.dispatcher": "def register_kernels(overrides): ..."}
OLD, WIDER = KERNEL.format("x"), KERNEL.format("x, stride")
CODE = """import lib, vllm
from vllm.triton_utils.dispatcher import register_kernels
def mine({}): ...
def new(*args, **kwargs):
    if {}: register_kernels({{
        'vllm.m.k': {},{}
    }})
"""


def overriding(name, after, verdict, takes="x", test="args", value="mine", **more):
    code = CODE.format(takes, test, value, "  # here" * (verdict in ("missing", "signature")))
    after = {"m": after} if isinstance(after, str) else after
    return Upgrade(name, {"m": OLD, **DISPATCHER}, {**after, **DISPATCHER}, code, verdict, **more)


CASES = [
    overriding("nothing changed", OLD, "ok", "another_name", kinds=[]),
    overriding(
        "the kernel is gone",
        "",
        "missing",
        finding={"contact": "kernel", "detail": "raises", "next_step": "Drop", "on_base": False},
    ),
    overriding("it moved", {"m": "", "n": OLD}, "missing", finding={"next_step": "vllm.n:k"}),
    overriding("it gained one", WIDER, "signature", finding={"change": "k gained `stride`"}),
    overriding("the override has it already", WIDER, "ok", "x, stride=1"),
    overriding("the override is not known", WIDER, "unknown", value="lib.kernel"),
    overriding("it is no function any more", "k = make()", "ok"),
    overriding("a version guard", "", "ok", test="vllm.__version__ < '0.2'"),
    overriding("nothing changed under one that is not known", OLD, "ok", value="lib.kernel"),
]
