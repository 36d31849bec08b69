from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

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
DECLARATION = """
patch.replace_kernel("vllm.m:draw", "PLUGIN.new:new")
patch.watch_kernels({watched}, reproduced=["vllm.m:verify"], uncovered=["vllm.m:mamba"])
"""
NEW = "\n@triton.jit\ndef added(x): ..."


def case(name, after, verdict, named="", watched="'vllm.m'"):
    return Upgrade(
        name,
        BEFORE,
        {module: text for module, text in (BEFORE | after).items() if text},
        "def new(grid, logits, block): ...",
        verdict,
        declaration=DECLARATION.format(watched=watched),
        finding={"detail": named} if named else {},
    )


def edited(old, new):
    assert old in KERNELS + HELPERS
    return {"m": KERNELS.replace(old, new), "helpers": HELPERS.replace(old, new)}


def below(header):
    return {"m": f"{KERNELS}\n{header}" + NEW.replace("\n", "\n ")}


CASES = [
    case("unchanged", {}, "ok"),
    case("a plain global changed", edited("PLAIN = 1", "PLAIN = 2"), "ok"),
    case("an uncovered kernel changed", edited("return 0", "return 1"), "ok"),
    case("a new kernel elsewhere", {"helpers": HELPERS + NEW}, "ok"),
    case("a new module of a longer name", {"m2": HELPERS + NEW}, "ok"),
    case("a new function", {"m": KERNELS + "\ndef added(x): ..."}, "ok"),
    case("a new kernel", {"m": KERNELS + NEW}, "missing", "stands in for the kernel vllm.m:added"),
    case("a new kernel under an if", below("if tl:"), "missing", "vllm.m:added"),
    case("a new kernel in a class", below("class C:"), "missing", "vllm.m:C.added"),
    case("in a package", {"helpers": HELPERS + NEW}, "missing", "vllm.helpers:added", "'vllm'"),
    case("out of range", {"m": KERNELS + NEW}, "ok", watched="'vllm.m', versions='<0.2'"),
    case("its module is gone", {"helpers": ""}, "missing", "which is gone", "'vllm.helpers'"),
    case("the kernel is gone", edited("def draw", "def pick"), "missing", "has no 'draw'"),
    case("a helper", edited("x * 2", "x * 3"), "body", "vllm.helpers:inner, which draw uses, has"),
    case("a constant", edited("pr(1)", "pr(2)"), "body", "vllm.m:SALT, which draw uses"),
    case("a reproduced one's helper", edited("n + 1", "n + 2"), "body", "which verify uses"),
    case("a reproduced one", edited(": shared(n)", ": shared(-n)"), "body", "vllm.m:verify has"),
    case(
        "it lost a parameter that is not used",
        edited("stride, ", ""),
        "body",
        "the patch replaces it",
    ),
    case("it lost one that is", edited("BLOCK:", "WIDTH:"), "signature", "asks for block"),
]


def test_each_new_body_of_a_helper_is_a_finding_of_its_own(scan_on):
    scan = scan_on(case("", edited("n + 1", "n + 2"), ""), KERNELS.replace("n + 1", "n + 3"))
    assert sorted(finding["releases"] for finding in scan.findings) == [["later"], ["new"]]
