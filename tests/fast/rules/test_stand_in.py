from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

OLD = {"m": "def f(a): ...", "user": "from vllm.m import f\nf(1)"}
MORE = {"m": "def f(a): ...\ndef g(): ...", "user": "from vllm.m import f, g\nf(1)"}
WIDER = {"m": "def f(a, b): ...", "user": "import vllm.m as ops\nops.f(1, 2)"}
HEAD = "import sys, types\ndef new(*args, **kwargs): ...\nfake = types.ModuleType('m')\n"
SWAP = "fake.f = lambda a: a\nsys.modules['vllm.m'] = fake"


def swapping(name, after, code, verdict, scanned="", **more):
    return Upgrade(name, OLD, after, HEAD + code, verdict, scanned=scanned, **more)


MOVED = {"m": "", "n": OLD["m"], "user": "from vllm.n import f\nf(1)"}
POOL = "class Pool:\n    def put(self, a): ...\n"
USER = "from vllm.m import Pool\ndef use(p: Pool): "


def holding(name, pool, call, verdict, **finding):
    code = f"{HEAD}from . import mine\nsys.modules['vllm.m'] = mine"
    before, after = {"m": POOL, "user": USER + "p.put(1)"}, {"m": pool, "user": USER + call}
    scanned = "body" if verdict == "ok" else ""
    return Upgrade(
        name, before, after, code, verdict, scanned=scanned, finding=finding, files={"mine": POOL}
    )


CASES = [
    swapping("nothing changed", OLD, SWAP, "ok", kinds=[]),
    swapping(
        "upstream imports one more name",
        *(MORE, f"{SWAP}  # here", "missing"),
        finding={"detail": "vllm/user.py:1 now takes 'g'", "change": "vllm.m:g is now used"},
    ),
    swapping("it has that one too", MORE, f"fake.g = print\n{SWAP}", "ok", "body"),
    swapping("it serves any name", MORE, f"fake.__getattr__ = print\n{SWAP}", "ok", "body"),
    swapping("its function cannot take a call", WIDER, f"{SWAP}  # here", "signature"),
    swapping(
        "a module of the plugin's",
        *(MORE, "from . import mine\nsys.modules['vllm.m'] = mine  # here", "missing"),
        files={"mine": "def f(a): ..."},
    ),
    swapping(
        "one that takes over all of upstream's",
        *(MORE, "from . import mine\nsys.modules['vllm.m'] = mine", "ok", "body"),
        files={"mine": "from vllm.m import *\ndef f(a): ..."},
    ),
    holding(
        "its class lacks a new method",
        POOL + "    def drain(self): ...",
        "p.drain()",
        "missing",
        detail="Pool lacks drain, which vLLM now calls",
        target="vllm.m.Pool",
    ),
    holding(
        "its class cannot take a call",
        POOL.replace("a)", "a, b=0)"),
        "p.put(1, 2)",
        "signature",
        detail="put: the replacement cannot take the call",
    ),
    holding(
        "only the replaced module makes that call",
        POOL.replace("a)", "a, b=0)") + "def fill(p: Pool): p.put(1, 2)",
        "p.put(1)",
        "ok",
    ),
    holding("nothing calls the new method", POOL + "    def drain(self): ...", "p.put(1)", "ok"),
    swapping(
        "upstream takes the function from elsewhere now",
        MOVED,
        SWAP.replace("\n", "  # here\n"),
        "missing",
        finding={"kind": "no-op", "moved_to": "vllm.n:f", "detail": "passes over the stand-in's"},
    ),
    swapping(
        "the new module is swapped too",
        MOVED,
        f"{SWAP}\nsys.modules['vllm.n'] = fake",
        "ok",
        "body",
    ),
]
