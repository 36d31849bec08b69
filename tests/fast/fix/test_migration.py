"""`scan --emit-pack`: the pack passes `check`, and does what the plugin's assignments did."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from fixing import HELPER

UPSTREAM = """
    TABLE = {}
    def plain(x): return x
    def wrapped(x): return x
    def closed(x): return x
    def gated(x): return x
    def guarded(x): return x
    def brief(x): return x
    def edited(x):
        return x + 1
    class A:
        @staticmethod
        def helper(x): return x
"""
PLUGIN = """
    import contextlib
    import os
    from vllm import m
    from .util import version_is

    saved = m.wrapped
    def plain(x): return "plain"
    def wrapped(x): return ["wrapped", saved(x)]
    def gated(x): return "on"
    def extra(self): return "extra"

    def install():
        inner = m.closed
        def closed(x):
            return ["closed", inner(x)]
        m.closed = closed

    @contextlib.contextmanager
    def briefly():
        m.brief = plain
        yield

    m.plain = plain
    m.wrapped = wrapped
    m.A.extra = extra
    m.A.helper = staticmethod(lambda x: plain(x))
    m.TABLE["key"] = 1
    install()
    if os.getenv("FAST"):
        m.gated = gated
    else:
        m.gated = lambda x: "off"
    if version_is("0.2.0"):
        m.guarded = plain
"""
SHOW = """
from vllm import m
print(m.plain(1), m.wrapped(1), m.closed(1), m.gated(1), m.guarded(1), m.brief(1))
print(m.A().extra(), m.A().helper(1), m.TABLE)
"""


def emitted(toy):
    toy.scan("--emit-pack", "plugin/pack.py")
    command = [sys.executable, "-m", "vllm_compat", "check", "--pack", "pack", "--offline"]
    command += ["--vllm", "../old", "--vllm", "../new"]
    checked = subprocess.run(command, cwd="plugin", capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    return Path("plugin/pack.py").read_text()


def test_the_pack_takes_the_place_of_the_assignments(toy, monkeypatch):
    toy.releases(UPSTREAM, UPSTREAM)
    toy.plugin(PLUGIN, util=HELPER)
    settings = [("old", "0.1.0", ""), ("new", "0.2.0", "1")]

    def outputs(start):
        for release, version, fast in settings:
            monkeypatch.setenv("FAST", fast)
            monkeypatch.setenv("VCOMPAT_VLLM_VERSION", version)
            yield toy.output(release, start + SHOW)
        monkeypatch.delenv("VCOMPAT_VLLM_VERSION")

    before = list(outputs("import acme.main"))
    assert before[0].startswith("plain ['wrapped', 1] ['closed', 1] off 1 1")
    to_delete, _, kept = emitted(toy).partition("# Not carried over")
    assert re.findall(r", as (.*)", kept) == ["it is temporary", "it changes a table"]

    lines = toy.main.read_text().split("\n")
    for number in map(int, re.findall(r"#   acme/main.py:(\d+)", to_delete)):
        lines[number - 1] = re.sub(r"\S.*", "pass", lines[number - 1])
    toy.main.write_text("\n".join(lines))
    assert list(outputs("import acme.main")) != before
    monkeypatch.setenv("VCOMPAT_PACKS", "pack")
    assert list(outputs("import vllm_compat.auto")) == before


@pytest.mark.parametrize(
    ("after", "code", "versions"),
    [
        ("return x", "lambda x: 1", ">=0.1.0,<=0.2.0"),
        ("return -x", "lambda x: 1", "==0.1.0"),
        ("return -x", "lambda x: old(x)", ">=0.1.0,<=0.2.0"),
    ],
)
def test_the_range_ends_where_what_the_patch_relies_on_changes(toy, after, code, versions):
    toy.releases("def f(x): return x", f"def f(x): {after}")
    toy.plugin(f"from vllm import m\nold = m.f\nm.f = {code}")
    assert f'versions="{versions}"' in emitted(toy)


def test_a_condition_on_the_import_becomes_a_gate(toy):
    toy.releases(UPSTREAM, UPSTREAM)
    chip = "from vllm import m\ndef new(x): ...\nm.plain = new"
    toy.plugin("import os\nif not os.getenv('CHIP'):\n    from . import chip", chip=chip)
    assert "when=~gate_os_getenv_chip," in emitted(toy)


def test_no_condition_is_lost(toy):
    toy.releases(UPSTREAM, UPSTREAM)
    toy.plugin("""
        import os
        from vllm import m
        ENTRIES = []
        def register(name, condition=None):
            def decorate(new):
                ENTRIES.append((name, new, condition))
                return new
            return decorate
        @register("gated", condition=lambda: os.getenv("FAST"))
        def gated(x): ...
        for name, new, condition in ENTRIES:
            if condition and not condition():
                continue
            setattr(m, name, new)

        def install():
            m.plain = gated
        def configure(config):
            if config.is_wanted:
                install()
        if os.getenv("ENABLE_PATCH"):
            m.closed = gated
        if __name__ == "__main__":
            m.brief = gated
    """)
    pack = emitted(toy)
    assert re.findall(r" when=(\w+)", pack) == [
        "gate_os_getenv_fast",
        "gate_os_getenv_enable_patch",
    ]
    assert re.findall(r"m.(\w+), as (no gate|it runs only)", pack) == [
        ("plain", "no gate"),
        ("brief", "it runs only"),
    ]


def test_a_case_is_a_condition_unless_the_release_decides_it(toy):
    toy.releases(UPSTREAM, UPSTREAM)
    toy.plugin("""
        import os, vllm
        from vllm import m
        def new(x): ...
        match os.getenv("CHIP"):
            case "a":
                pass
            case _:
                m.plain = new
        match vllm.__version__:
            case "0.0.1":
                pass
            case _:
                m.gated = new
    """)
    pack = emitted(toy)
    assert re.findall(r"m.(\w+), as no gate", pack) == ["plain"]
    assert '.replace("vllm.m:gated"' in pack and " when=" not in pack


def test_a_text_edit_becomes_an_edit(toy):
    toy.releases(UPSTREAM, UPSTREAM)
    toy.plugin("""
        import inspect
        from vllm import m
        exec(inspect.getsource(m.edited).replace("x + 1", "x + 2"), vars(m))
    """)
    assert '.edit("vllm.m:edited", old="x + 1", new="x + 2", versions=' in emitted(toy)


def test_a_replacement_that_never_fitted_is_not_declared(toy):
    toy.releases(UPSTREAM, UPSTREAM)
    toy.plugin("from vllm import m\nm.plain = lambda: 1\nm.gated = lambda x: 1")
    assert "vllm.m.plain, as `check` would say" in emitted(toy)
