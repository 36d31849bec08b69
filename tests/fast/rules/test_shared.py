"""What the rules share: naming a change, what the base already had, and what stands in for what."""

from subclassing import patch, subclass
from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

F, NEW = "def f(a): ...", "def new(a): ..."
USE = "import vllm.m\ndef new(*args, **kwargs):\n    "
EITHER = "if X:\n {}\nelse:\n {}"
IS_NEW = "if vllm.__version__ > '0.1.9':"
PAIR, TRIPLE = "tuple[int, str]", "tuple[int, str, bool]"
RETURNS = "def f() -> {}: return 1\nx = f()"
STEP = "class {}:\n def step(self) -> {}: ...\n def run(self): return self.step()\n"
TWO = "\n def step(self): return 1, x"


def returning(name, code, verdict):
    return patch(name, RETURNS.format(PAIR), RETURNS.format(TRIPLE), code, verdict, "f")


def replaced(name, before, after, verdict, **more):
    return Upgrade(name, before, after, NEW, verdict, "vllm.m:f", **more)


CASES = [
    Upgrade(
        "a change is named after the first definition on the base",
        {"m": EITHER.format("from vllm.a import f", "from vllm.b import f"), "a": F, "b": F},
        "",
        USE + "vllm.m.f",
        "missing",
        finding={"change": "vllm.a:f is gone", "rule": "reads"},
    ),
    Upgrade(
        "and so is a change of parameters",
        EITHER.format(F, "def f(z): ..."),
        EITHER.format("def f(a, b): ...", "def f(y, z): ..."),
        USE + "vllm.m.f(1)",
        "signature",
        finding={"change": "vllm.m:f gained `b`", "rule": "calls"},
    ),
    Upgrade(
        "a call that never fitted is no change",
        *(F, F, USE + "vllm.m.f()", "signature"),
        finding={"change": "vllm.m:f is called in a way that does not fit", "on_base": True},
    ),
    Upgrade(
        "a call that only the new release makes is no fault of the base",
        *("", F, USE + f"{IS_NEW} vllm.m.f()", "signature"),
        finding={"change": "vllm.m:f is new", "on_base": False},
    ),
    Upgrade(
        "nor is a read",
        *("", "", USE + f"{IS_NEW} vllm.m.f", "missing"),
        finding={"on_base": False},
    ),
    replaced(
        "a version guard turns a silent no-op off",
        F,
        {"m": "def __getattr__(name):\n if name == 'f': return load(name)\n raise E", "n": F},
        "refused",
        assignment="if vllm.__version__ < '0.2': vllm.m.f = new",
        scanned="ok",
        kinds=["off"],
    ),
    replaced(
        "of two callers, the one that still runs counts",
        f"{F}\ndef g(): f(1)\ndef h(): f(1)",
        "def f(a, b=0): ...\ndef g(): f(1, 2)\ndef h(): f(1, 2)",
        "signature",
        assignment="vllm.m.f = new\nvllm.m.g = lambda: 1",
        finding={"kind": "crash", "detail": "vllm/m.py:3"},
    ),
    replaced(
        "yet one more argument is a new fault",
        "def f(a, b=0): ...\nf(1, 2)",
        "def f(a, b=0, c=0): ...\nf(1, 2, 3)",
        "signature",
        finding={"on_base": False},
    ),
    replaced(
        "without a call, the plainest one is described",
        F,
        "def f(a, b): ...",
        "signature",
        finding={"detail": "the replacement (a): too many positional arguments"},
    ),
    Upgrade(
        "a call that may be for another class is a doubt",
        *[
            f"class C:\n def f(self, a, b=0): ...\nclass D:\n def f(self, a, b=0): ...\n{call}"
            for call in ("", "def g(x): x.f(1, 2)")
        ],
        "def new(self, a): ...",
        "unknown",
        "vllm.m:C.f",
        finding={"detail": "if the call at vllm/m.py:5 reaches it: too many"},
    ),
    subclass(
        "an override answers to the nearest of a family",
        STEP.format("Root", "dict") + STEP.format("Base(Root)", PAIR),
        STEP.format("Root", "dict") + STEP.format("Base(Root)", TRIPLE),
        "class Mine(Base):" + TWO,
        "signature",
        change="vllm.m:Base.step returns",
    ),
    subclass(
        "even where that has become like the farthest, or was",
        STEP.format("Root", TRIPLE) + STEP.format("Base(Root)", PAIR),
        STEP.format("Root", PAIR) + STEP.format("Base(Root)", TRIPLE),
        "class Mine(Base):" + TWO,
        "signature",
    ),
    subclass(
        "a mixin answers to each of its users",
        STEP.format("Steady", PAIR) + STEP.format("Base", PAIR),
        STEP.format("Steady", PAIR) + STEP.format("Base", TRIPLE),
        f"class Mixin:{TWO}\nclass First(Mixin, Steady): ...\nclass Mine(Mixin, Base): ...",
        "signature",
    ),
    returning("a patch is held to its annotation", f"def new() -> {PAIR}: return x", "signature"),
    returning(
        "but not if it builds on the original",
        f"old = f\ndef new() -> {PAIR}:\n    x = old()\n    return x",
        "ok",
    ),
    returning(
        "nor if it is written for the new release",
        f"{IS_NEW}\n    def new(): return 1, x\nelse:\n    def new(): return 2, x",
        "ok",
    ),
    Upgrade(
        "nor if it is off on the base",
        *(RETURNS.format(PAIR), RETURNS.format(TRIPLE), "def new(): return 1, x"),
        *("signature", "vllm.m:f"),
        assignment=f"{IS_NEW} vllm.m.f = new",
        scanned="ok",
    ),
    patch(
        "a swapped class's method after a lambda",
        STEP.format("C", PAIR),
        STEP.format("C", TRIPLE),
        "class new:\n run = lambda self: 1" + TWO,
        "signature",
        "C",
    ),
    Upgrade(
        "a subclass that is swapped in is reported once",
        "class C:\n def f(self, a): ...\ndef g(c: C): c.f(1)",
        "class C:\n def f(self, a, b=0): ...\ndef g(c: C): c.f(1, 2)",
        "from vllm.m import C\nclass new(C):\n def f(self, a): ...",
        "signature",
        "vllm.m:C",
        kinds=["crash"],
        finding={"rule": "signature"},
    ),
]
