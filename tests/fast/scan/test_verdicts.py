"""What a site is judged to do on each release."""

import textwrap
from pathlib import Path

import pytest

from scanning import NEW, report, run, write

PRELUDE = "import functools, sys, torch, vllm\nfrom vllm import core, engine, ops, parsers\n"

CASES = [
    ("ops.same = lambda x: 1", "ok", "ok"),
    ("ops.edited = lambda x: 1", "ok", "body"),
    ("ops.widened = lambda x: 1", "ok", "signature"),
    ("ops.widened = lambda *args, **kwargs: 1", "ok", "body"),
    ("ops.widened = functools.partial(lambda a, x, fast=0: 1, 0)", "ok", "body"),
    ("ops.widened = functools.partial(lambda a, x: 1, 0)", "ok", "signature"),
    ("ops.widened = functools.wraps(ops.widened)(lambda x: 1)", "ok", "signature"),
    ("ops.relaxed = lambda x: 1", "ok", "body"),
    ("ops.dropped = lambda x: 1", "ok", "missing"),
    ("ops.extra = lambda x: 1", "adds", "adds"),
    ("core.Scheduler.finish = lambda self, request: 1", "ok", "signature"),
    ("core.Scheduler.create = lambda config: 1", "ok", "ok"),
    ("core.Scheduler.config = property(lambda self: 1)", "ok", "ok"),
    ("core.platform.verify = lambda name: 1", "ok", "ok"),
    ("import vllm.legacy\nvllm.legacy.Runner.extra = 1", "adds", "missing"),
    ("sys.modules['vllm.legacy'] = sys", "ok", "missing"),
    ("torch.empty = print", "not-vllm", "not-vllm"),
    ("engine.torch.empty = print", "not-vllm", "not-vllm"),
    ("parsers.Parser.parse = lambda self: 1", "ok", "ok"),
    ("parsers.Parser.peek = lambda self: 1", "ok", "missing"),
    ("class P(core.Pool):\n    def take(self, count): ...\ncore.Pool = P", "ok", "signature"),
    ("class P(core.Pool):\n    def take(self, *a, **k): ...\ncore.Pool = P", "ok", "body"),
    (
        "old = core.Scheduler.finish\n"
        "core.Scheduler.finish = lambda self, request, *more: old(self, request)",
        "ok",
        "signature",
    ),
]


@pytest.mark.parametrize(("code", "old", "new"), CASES)
def test_verdict(code, old, new):
    found = report(PRELUDE + code)
    assert [site["verdicts"] for site in found.sites] == [{"old": old, "new": new}]
    assert found.code == (new in ("missing", "signature"))
    assert not [finding for finding in found.findings if finding["kind"] == "misfit"]


def kinds(found):
    return [finding["kind"] for finding in found.findings]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("ops.dropped = print", "no-op"),
        ("if hasattr(ops, 'dropped'):\n    ops.dropped = print", "no-op"),
        ("if getattr(ops, 'dropped', None) is not None:\n    ops.dropped = print", "no-op"),
        ("try:\n    import vllm.legacy\n    vllm.legacy.Runner = 1\nexcept: pass", "no-op"),
        ("ops.dropped = functools.cache(ops.dropped)", "crash"),
        ("from unittest import mock\nmock.patch('vllm.ops.dropped').start()", "crash"),
        ("vllm.legacy.Runner.run = print", "crash"),
    ],
)
def test_a_lost_target_is_silent_or_loud(code, kind):
    found = report(PRELUDE + code)
    assert (kinds(found), found.code) == ([kind], 1)
    assert found.sites[0]["details"]["new"]["silent_no_op"] is (kind == "no-op")


def test_a_rename_is_named():
    (finding,) = report(PRELUDE + "core.Scheduler.old_name = print").findings
    assert finding["moved_to"] == "vllm.core:Scheduler.new_name"
    assert finding["moved_to"] in finding["next_step"]


def test_broken_imports_come_with_the_new_place():
    code = """
        from typing import TYPE_CHECKING
        from vllm.ops import relocated, same
        if TYPE_CHECKING:
            from vllm.legacy import Runner
        try:
            from vllm.ops import dropped
        except ImportError:
            dropped = None
        def later():
            import vllm.legacy
    """
    found = report(code)
    gone = ["vllm.legacy", "vllm.ops.relocated"]
    assert found.broken_imports == {"old": {}, "new": {"acme/patch.py": gone}}
    assert [(f["line"], f["moved_to"]) for f in found.findings] == [
        (3, "vllm.math:relocated"),
        (11, None),
    ]
    assert found.code == 1


GUARDS = [
    "vllm.__version__ == '1.0.0'",
    "vllm.__version__.startswith('1.')",
    "Version(vllm.__version__) < Version('1.5')",
    "Version(version('vllm')).major < 2 and unknown()",
    "not Version(vllm.__version__) >= Version('2')",
    "tuple(map(int, vllm.__version__.split('.')[:2])) < (2, 0)",
    "tuple(int(part) for part in vllm.__version__.split('.')) <= (1, 0, 0)",
    "vllm.__version__ in ('0.9.0', '1.0.0')",
    "version_is('1.0.0')",
]
GUARD_PRELUDE = """
import os, vllm
from importlib.metadata import version
from packaging.version import Version
from vllm import ops
def version_is(wanted):
    return Version(os.environ.get("OVERRIDE") or vllm.__version__) == Version(wanted)
"""


@pytest.mark.parametrize("guard", GUARDS)
def test_a_version_guard_turns_a_site_off(guard):
    found = report(f"{GUARD_PRELUDE}if {guard}:\n    ops.dropped = print")
    assert found.sites[0]["verdicts"]["new"] == "missing"
    assert found.sites[0]["active"] == {"old": True, "new": False}
    assert (kinds(found), found.code) == (["off"], 0)


@pytest.mark.parametrize(
    "use",
    [
        "if version_is('1.0.0'):\n    import acme.inner",
        "def load():\n    if not version_is('1.0.0'):\n        return\n    from . import inner",
    ],
)
def test_a_guard_reaches_through_imports_and_calls(use):
    inner = "from vllm import legacy, ops\ndef go():\n    ops.dropped = print\ngo()"
    found = report({"patch.py": GUARD_PRELUDE + use, "inner.py": inner})
    assert (kinds(found), found.code) == (["off", "off"], 0)
    assert report({"other.py": "import acme.inner"}).code == 1


def test_a_guard_on_something_else_excuses_nothing():
    code = "import torch\nif torch.__version__ < '2' or os.getenv('A'):\n    ops.dropped = print"
    assert report(GUARD_PRELUDE + code).code == 1


ENVS = """
    import os, typing
    from typing import TYPE_CHECKING
    if TYPE_CHECKING:
        MODE: str = ""
        ENABLED: bool = False
    if typing.TYPE_CHECKING:
        LEVEL: int = 0
    def __getattr__(name):
        return os.environ[name]
"""


@pytest.mark.parametrize("guard", ["'npu' in envs.MODE", "envs.ENABLED", "envs.LEVEL > 0"])
def test_the_declared_default_of_a_setting_excuses_nothing(guard):
    code = f"from vllm import ops\nfrom acme import envs\nif {guard}:\n    ops.dropped = print"
    found = report({"envs.py": ENVS, "patch.py": code})
    assert (kinds(found), found.code) == (["no-op"], 1)


def test_a_module_that_its_package_imports_lazily_is_not_off():
    package = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .patch import ops"
    found = report(
        {"__init__.py": package, "patch.py": "from vllm import ops\nops.dropped = print"}
    )
    assert (kinds(found), found.code) == (["no-op"], 1)


@pytest.mark.parametrize(
    "code",
    [
        "if False:\n    ops.dropped = print",
        "MODE = 'a'\nif MODE == 'b':\n    ops.dropped = print",
        "HOOK = None\ndef go():\n    if HOOK is None:\n        return\n    ops.dropped = print",
    ],
)
def test_a_site_that_a_constant_switches_off_is_still_listed(code):
    found = report(GUARD_PRELUDE + code)
    assert [(s["verdicts"]["new"], s["active"]["new"]) for s in found.sites] == [("missing", False)]
    assert found.code == 0


@pytest.mark.parametrize("order", [("mid", "last"), ("last", "mid")])
@pytest.mark.parametrize(
    ("guard", "new", "last"),
    [
        ("not version_is('1.0.0')", "adds", "missing"),
        ("True", "adds", "adds"),
        ("not version_is('1.0.0') and not hasattr(ops, 'brief')", "adds", "adds"),
    ],
)
def test_a_target_that_came_and_went_after_the_base_is_lost(guard, new, last, order):
    brief = textwrap.dedent(NEW["vllm/ops.py"]) + "def brief(x): ..."
    write(Path("mid"), NEW | {"vllm/_version.py": "__version__ = '3.0.0'", "vllm/ops.py": brief})
    write(Path("last"), NEW | {"vllm/_version.py": "__version__ = '10.0.0'"})
    code = f"{GUARD_PRELUDE}if {guard}:\n    ops.brief = lambda x: 1"
    found = report(code, "--vllm", order[0], "--vllm", order[1])
    [site] = found.sites
    assert site["verdicts"] == {"old": "adds", "new": new, "mid": "body", "last": last}
    assert site["details"]["last"]["silent_no_op"] is (last == "missing")
    assert found.code == (last == "missing")


def test_each_release_gets_the_replacement_that_its_guard_picks():
    code = "if version_is('1.0.0'):\n    def f(x): ...\nelse:\n    def f(x, fast): ...\n"
    found = report(f"{GUARD_PRELUDE}{code}ops.widened = f")
    assert found.sites[0]["verdicts"] == {"old": "ok", "new": "body"}


def test_a_fallback_import_is_one_site_that_moves():
    code = """
        from contextlib import suppress
        try:
            from vllm import math as home
        except ImportError:
            from vllm import ops as home
        with suppress(AttributeError):
            home.relocated = wraps(home.relocated)(lambda x: x)
    """
    found = report(code)
    assert [(s["target"], s["verdicts"]) for s in found.sites] == [
        ("vllm.ops.relocated", {"old": "ok", "new": "ok"})
    ]


def test_a_fallback_to_another_package_is_a_loss_that_does_not_fail():
    code = """
        try:
            from vllm.legacy import Runner
        except ImportError:
            from vllm_legacy import Runner
        Runner.run = lambda self: 2
    """
    found = report(code)
    assert [(s["verdicts"]["new"], s["active"]["new"]) for s in found.sites] == [("missing", False)]
    assert found.code == 0


def test_a_fallback_branch_is_not_a_loss():
    code = "S = core.Scheduler\nif hasattr(S, 'old_name'):\n S.old_name = 1\nelse:\n S.new_name = 1"
    found = report(PRELUDE + code)
    assert [site["active"]["new"] for site in found.sites] == [False, True]
    assert found.code == 0


def test_stale_importers_unless_the_plugin_patches_them_too():
    code = PRELUDE + "ops.same = print\n"
    assert report(code).sites[0]["details"]["new"]["stale_importers"] == ["vllm.engine"]
    assert kinds(report(code + "engine.same = print")) == []


def test_two_sites_on_one_target_by_any_path():
    code = "core.Scheduler.schedule = print\nengine.Scheduler.schedule = print"
    assert report(PRELUDE + code).sites[0]["also_patched_at"] == ["acme/patch.py:4"]
    code = (
        "if input():\n    core.Scheduler.schedule = print\nelse:\n    core.Scheduler.schedule = id"
    )
    assert kinds(report(PRELUDE + code)) == []


def test_saving_a_lost_original_is_a_crash_of_its_own():
    found = report(PRELUDE + "old = ops.dropped\nops.dropped = print")
    assert [(f["kind"], f["contact"], f["line"]) for f in found.findings] == [
        ("crash", "patch", 4),
        ("crash", "attribute", 3),
    ]
    assert len({finding["change"] for finding in found.findings}) == 1


@pytest.mark.parametrize(
    ("code", "kind"),
    [("engine.same = lambda: 1", "misfit"), ("from vllm.ops import never", "crash")],
)
def test_what_the_base_had_too_fails_only_there_or_when_strict(code, kind):
    found = report(PRELUDE + code)
    assert (kinds(found), found.findings[0]["on_base"], found.code) == ([kind], True, 1)
    upgrade = "plugin", "--base", "old", "--vllm", "new"
    assert (run(*upgrade).code, run(*upgrade, "--strict").code) == (0, 1)


def test_crashes_come_first_then_no_ops_then_copies_then_wrappers():
    code = """
        from vllm import engine, ops
        old = engine.relaxed
        engine.relaxed = lambda x: old(x)
        def edited(x):
            total = sum(value * value for value in x if value is not None)
            return abs(total / len(x))
        ops.edited = edited
        ops.dropped = print
        ops.widened = lambda x: 1
    """
    found = report(code)
    assert [f["line"] for f in found.findings if f["kind"] != "stale"] == [10, 9, 8, 4]
    assert [site["style"] for site in found.sites[:2]] == ["wrapper", "copy"]


def test_names_that_the_plugin_adds_can_be_imported_and_patched():
    code = """
        ops.extra = {}
        sys.modules["vllm.mine"] = sys
        def later():
            from vllm.ops import extra
            from vllm.mine import Model
            print(ops.extra)
            Model.forward = lambda self: 1
    """
    found = report(PRELUDE + textwrap.dedent(code))
    assert [site["verdicts"]["new"] for site in found.sites] == ["adds", "adds", "not-vllm"]
    assert (found.broken_imports["new"], found.code) == ({}, 0)


def test_a_swapped_class_must_take_a_call_through_a_variable_named_after_it():
    picks = "def make(config):\n    pool_cls = config.pick()\n    return pool_cls(4, zeroed=True)"
    core = Path("new/vllm/core.py")
    core.write_text(core.read_text().replace("self, size)", "self, size, zeroed=False)") + picks)
    found = report(PRELUDE + "class P:\n    def __init__(self, size): ...\ncore.Pool = P")
    assert found.sites[0]["verdicts"] == {"old": "ok", "new": "signature"}


def test_a_copy_of_a_patched_name_installs_the_replacement_too():
    found = report(PRELUDE + "ops.widened = lambda x: 1\nengine.widened = ops.widened")
    assert [site["verdicts"]["new"] for site in found.sites] == ["signature", "signature"]


def test_a_module_that_stands_in_supplies_only_its_own_names():
    code = """
        import sys, types, vllm.ops
        copy = types.SimpleNamespace(**vllm.ops.__dict__)
        copy.relocated = print
        sys.modules["vllm.ops"] = copy
        from vllm.ops import relocated
        from vllm.ops import dropped
    """
    assert [f["line"] for f in report(code).findings if f["kind"] == "crash"] == [7]


def test_a_test_on_an_object_that_fails_since_before_the_base_still_guards():
    code = """
        import vllm.ops
        def size(pool):
            if hasattr(pool, "take"):
                return pool.take(1)
            return vllm.ops.long_gone(pool)
    """
    assert "crash" not in kinds(report(code))
