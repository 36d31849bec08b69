from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

F, NEW = "def f(a): ...", "def new(a): ..."
SHIM = """
def __getattr__(name):
    if name == "f":
        from vllm.n import f
        return f
    raise AttributeError(name)
"""
MOVED = {"m": SHIM, "n": F}
DYNAMIC = "def __getattr__(name):\n    if name == 'f':\n        return load(name)\n    raise E"


def patching(name, after, verdict, before=F, **more):
    return Upgrade(name, before, after, NEW, verdict, "vllm.m:f", **more)


CASES = [
    patching(
        "only a shim is left",
        MOVED,
        "missing",
        kinds=["no-op"],
        finding={"detail": "only forwards 'f'", "next_step": "Patch vllm.n:f", "change": "moved"},
    ),
    patching(
        "the shim does not say where",
        {"m": DYNAMIC, "n": F},
        "refused",
        scanned="missing",
        finding={"moved_to": "vllm.n:f"},
    ),
    patching(
        "nothing does",
        DYNAMIC,
        "refused",
        scanned="missing",
        finding={"moved_to": None, "change": "is gone"},
    ),
    patching("it always was served so", MOVED, "ok", MOVED),
    patching("it is a plain re-export", {"m": "from vllm.n import f", "n": F}, "ok"),
    patching(
        "upstream imports it from there", {**MOVED, "u": "def g(): from vllm.m import f"}, "ok"
    ),
    patching(
        "upstream reads it there", {**MOVED, "u": "from vllm import m\ndef g(): m.f(1)"}, "ok"
    ),
    patching(
        "the plugin patches its new home too",
        MOVED,
        "missing",
        assignment="vllm.m.f = new\nif vllm.__version__ > '0.2':\n import vllm.n\n vllm.n.f = new",
        scanned="body",
    ),
]
