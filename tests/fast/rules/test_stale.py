from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

F, NEW, USER = "def f(a): ...", "def new(a): ...", "from vllm.m import f"


def held(name, user, kinds, target="vllm.m:f", **more):
    modules = {"m": F, "user": user, "api.__init__": USER}
    return Upgrade(name, modules, modules, NEW, "ok", target, kinds=kinds, **more)


BOTH = "import vllm.user, vllm.api\nvllm.m.f = vllm.api.f = new\n"
CASES = [
    held("a from-import", USER, ["stale"], finding={"detail": "in vllm.api, vllm.user"}),
    held("under another name", f"{USER} as g", ["stale"] * 2, assignment=BOTH),
    held("in brackets", "from vllm.m import (\n    f,\n)", ["stale"] * 2, assignment=BOTH),
    held("with a star", "from vllm.m import *\nf(1)", ["stale"] * 2, assignment=BOTH),
    held("inside a function", f"def g():\n {USER}", [], assignment=BOTH),
    held("the copies are patched too", USER, [], assignment=f"{BOTH}vllm.user.f = new"),
    held("the site repairs one importer", USER, [], "vllm.user:f"),
    held("a package's export", USER, ["stale"], "vllm.api:f"),
    held("the runtime repairs a declared one's", USER, [], condition="released('>9')"),
    held("the code is changed in place", USER, [], assignment="vllm.m.f.__code__ = new.__code__"),
    held("it does not run", USER, ["off"], assignment="if False: vllm.m.f = new"),
]
