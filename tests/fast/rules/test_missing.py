from upgrades import Upgrade, run_both, test_check_and_scan_agree  # noqa: F401

F, NEW = "def f(a): ...", "def new(a): ..."
METHOD, TARGET = "class C:\n def f(self): ...", "vllm.m:f"


def lost(name, assignment, kinds, verdict="missing", scanned="", **finding):
    more = {"assignment": assignment, "kinds": kinds, "finding": finding, "scanned": scanned}
    return Upgrade(name, F, "", NEW, verdict, TARGET, **more)


CASES = [
    Upgrade("it is still there", F, F, NEW, "ok", TARGET, kinds=[]),
    Upgrade("it is there on some machines", F, f"if CUDA:\n {F}", NEW, "ok", TARGET),
    lost(
        "an assignment goes on succeeding",
        "",
        ["no-op"],
        detail="vllm.m has no 'f'; the assignment still succeeds",
        next_step="drop the patch",
        contact="patch",
        change="vllm.m:f is gone",
        on_base=False,
    ),
    lost("it is read first", "vllm.m.f = wrap(vllm.m.f)", ["crash"]),
    lost("mock", "import unittest.mock\nunittest.mock.patch('vllm.m.f', new)", ["crash"]),
    lost(
        "a guard skips it", "if hasattr(vllm.m, 'f'): vllm.m.f = new", ["no-op"], detail="hasattr"
    ),
    lost(
        "an except clause hides it",
        "from unittest import mock\ntry: mock.patch('vllm.m.f', new)\nexcept Exception: pass",
        ["no-op"],
        detail="an except clause hides",
    ),
    lost("a version guard", "if vllm.__version__ < '0.2': vllm.m.f = new", ["off"], scanned="ok"),
    lost("a constant", "if False: vllm.m.f = new", ["off"], scanned="ok"),
    lost("it is written for the new one", "if vllm.__version__ > '0.2': vllm.m.f = new", ["no-op"]),
    lost("a shim", "if not hasattr(vllm.m, 'f'): vllm.m.f = new", [], scanned="ok"),
    lost(
        "a shim under a version guard",
        "if vllm.__version__ > '0.2': vllm.m.f = new\nfrom vllm.m import f",
        [],
        scanned="ok",
    ),
    Upgrade(
        "it moved",
        F,
        {"m": "", "n": F},
        NEW,
        "missing",
        TARGET,
        finding={"next_step": "Patch vllm.n:f", "moved_to": "vllm.n:f"},
    ),
    Upgrade("its class is gone", METHOD, "", NEW, "missing", "vllm.m:C.f", kinds=["crash"]),
    Upgrade("an addition", METHOD, METHOD, NEW, "ok", "vllm.m:C.g", "add", kinds=[]),
    Upgrade("a declared addition", F, F, NEW, "ok", "vllm.m:g", "add", "released('>9')", kinds=[]),
    Upgrade("an addition loses its owner", METHOD, "", NEW, "missing", "vllm.m:C.g", "add"),
    Upgrade(
        "a declared addition's owner moved",
        METHOD,
        {"m": "", "n": METHOD},
        NEW,
        "missing",
        "vllm.m:C.g",
        "add",
        "released('>9')",
        finding={"moved_to": "vllm.n:C", "change": "vllm.m:C moved"},
    ),
    Upgrade(
        "a guard waits for what neither has",
        F,
        F,
        NEW,
        "ok",
        "vllm.m:g",
        "add",
        assignment="if hasattr(vllm.m, 'g'): vllm.m.g = new",
        kinds=["no-op"],
        finding={"verdict": "adds", "fails": False},
    ),
    Upgrade(
        "what is read first is no addition",
        F,
        F,
        NEW,
        "missing",
        "vllm.m:g",
        assignment="if vllm.__version__ > '0.2': vllm.m.g = wrap(vllm.m.g)",
        kinds=["crash"],
    ),
    Upgrade(
        "a declared replacement of what never was",
        *("", "", NEW, "missing", TARGET),
        condition="released('>9')",
        finding={"on_base": True},
    ),
    Upgrade(
        "the source does not say",
        "import lib\nclass C(lib.Base):\n def f(self): ...",
        "import lib\nclass C(lib.Base): ...",
        NEW,
        "unknown",
        "vllm.m:C.f",
        finding={"detail": "may be inherited"},
    ),
    Upgrade(
        "a patch that is off everywhere loses nothing with its class",
        METHOD,
        "",
        NEW,
        "missing",
        "vllm.m:C.f",
        assignment="if hasattr(vllm.m, 'never'): vllm.m.C.f = new",
        scanned="ok",
        kinds=["off"],
    ),
]


def test_only_a_conditional_definition_gets_a_remark():
    check, _ = run_both(Upgrade("", F, f"if CUDA:\n {F}", NEW, "", TARGET))
    assert ["one side of the branch" in cell["detail"] for cell in check.findings] == [False, True]
