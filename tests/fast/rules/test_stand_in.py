from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

OLD = {"m": "def f(a): ...", "user": "from vllm.m import f\nf(1)"}
MORE = {"m": "def f(a): ...\ndef g(): ...", "user": "from vllm.m import f, g\nf(1)"}
WIDER = {"m": "def f(a, b): ...", "user": "import vllm.m as ops\nops.f(1, 2)"}
HEAD = "import sys, types\ndef new(*args, **kwargs): ...\nfake = types.ModuleType('m')\n"
SWAP = "fake.f = lambda a: a\nsys.modules['vllm.m'] = fake"


def swapping(name, after, code, verdict, scanned="", **more):
    return Upgrade(name, OLD, after, HEAD + code, verdict, scanned=scanned, **more)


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
]
