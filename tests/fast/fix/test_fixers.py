"""What `fix --vllm` mends, what it leaves, and that `--oldest` takes its branches out again."""

import ast

import pytest

from fixing import HELPER, dedent

BODY = "(x):\n    total = x + 1\n    return total * 2\n"
USER = "from vllm import m\ndef run(x):\n    return m.{}(x)\n"
MOVED = {"m": f"def f{BODY}def stays(): ..."}, {"m": "def stays(): ...", "n": f"def f{BODY}"}
RENAMED = tuple({"m": f"def {n}{BODY}", "user": USER.format(n)} for n in ("f", "double"))
RELOCATED = {"m": f"def f{BODY}"}, {"sub/__init__": "", "sub/m": f"def f{BODY}"}
PATCHED = tuple(
    {
        home: f"def f{BODY}",
        "m" if home == "n" else "x": "",
        "user": f"from vllm import {home}\ndef run(x):\n    return {home}.f(x)\n",
    }
    for home in "mn"
)
RUN = "\nfrom vllm.user import run\nprint(run(1))"
PARENT = """
    class A:
        def step(self, a{}):
            return [a{}]
    def run(thing: A):
        return thing.step(1{})
"""
BY_KEYWORD = PARENT.format("", "", ""), PARENT.format(", b=0", ", b", ", b=2")
BY_POSITION = PARENT.format("", "", ""), PARENT.format(", b=0", ", b", ", 2")
CHILD = (
    "from vllm.m import A, run\nclass B(A):\n    def step(self, a):\n        {}\nprint(run(B()))"
)
CALLED = "def f(a, {0}):\n    return a + {1}\ndef run(v):\n    return f(1{2})\n"

MENDED = {
    "a moved name": (MOVED, "from vllm.m import f, stays\nprint(f(1))", "4"),
    "a renamed name, imported late": (
        RENAMED,
        "def go():\n\tfrom vllm.m import f as g\n\treturn g(1)\nprint(go())",
        "4",
    ),
    "a module with an alias": (RELOCATED, "import vllm.m as m\nprint(m.f(1))", "4"),
    "a module without one": (RELOCATED, "import vllm.m\nprint(vllm.m.f(1))", "4"),
    "a module from its package": (RELOCATED, "from vllm import m\nprint(m.f(1))", "4"),
    "a read of a renamed name": (RENAMED, "from vllm import m\nprint(m.f(1))", "4"),
    "a read of a moved name": (MOVED, "import vllm.m\nprint(vllm.m.f(1))", "4"),
    "a read in a head": (MOVED, "from vllm import m\nfor x in [m.f(1)]:\n  print(x)", "4"),
    "a patch": (RENAMED, f"from vllm import m\nold = m.f\nm.f = lambda x: -old(x){RUN}", "-4"),
    "a patch that moved": (PATCHED, f"from vllm import m\nm.f = lambda x: 7{RUN}", "7"),
    "setattr": (PATCHED, f"from vllm import m\nsetattr(m, 'f', lambda x: 7){RUN}", "7"),
    "a patch behind hasattr": (
        RENAMED,
        f"from vllm import m\nif hasattr(m, 'f'):\n    m.f = lambda x: 7{RUN}",
        "7",
    ),
    "a string for mock": (
        PATCHED,
        f"from unittest import mock\nmock.patch('vllm.m.f', lambda x: 7).start(){RUN}",
        "7",
    ),
    "a string for import_module": (
        RELOCATED,
        "import importlib\nm = importlib.import_module('vllm.m')\nprint(m.f(1))",
        "4",
    ),
    "a table's row": (
        PATCHED,
        "import importlib\nROWS = [\n    ('vllm.m', 'f', lambda x: 7),\n]\n"
        "for module, name, new in ROWS:\n"
        f"    setattr(importlib.import_module(module), name, new){RUN}",
        "7",
    ),
    "a row whose module moved": (
        RELOCATED,
        "import importlib\nfor module, name in [('vllm.m', 'f')]:\n"
        "    setattr(found := importlib.import_module(module), name, lambda x: 7)\n"
        "print(found.f(1))",
        "7",
    ),
    "a patch on a module that moved": (
        RELOCATED,
        "import vllm.m as m\nm.f = lambda x: 7\nprint(m.f(1))",
        "7",
    ),
    "a renamed method": (
        tuple(f"class A:\n    def {name}(self, x):\n        return abs(x) * 4" for name in "fg"),
        "from vllm.m import A\ndef use(a: A):\n    return a.f(1)\nprint(use(A()))",
        "4",
    ),
    "a renamed keyword of a method": (
        tuple(PARENT.format(f", {n}=0", f", {n}", f", {n}=2") for n in ("size", "count")),
        "from vllm.m import A\ndef use(a: A):\n    return a.step(1, size=3)\nprint(use(A()))",
        "[1, 3]",
    ),
    "a renamed keyword of a constructor": (
        tuple(
            f"class A:\n    def __init__(self, {n}):\n        self.n = {n}\nA({n}=1)"
            for n in ("size", "count")
        ),
        "from vllm.m import A\nclass B(A):\n    def __init__(self):\n"
        "        super().__init__(size=2)\nprint(A(size=1).n, B().n)",
        "1 2",
    ),
    "a renamed keyword": (
        (CALLED.format("size", "size", ", size=v"), CALLED.format("count", "count", ", count=v")),
        "from vllm.m import f\nprint(f(1, size=2), '''\n''')",
        "3",
    ),
    "a dropped argument": (
        (CALLED.format("spare, b", "b", ", 0, v"), CALLED.format("b", "b", ", v")),
        "from vllm.m import f\nx = f(\n    1,\n    None,  # Unused.\n    2,\n)\nprint(x)",
        "3",
    ),
    "a move, then a keyword": (
        (
            {"m": CALLED.format("size", "size", ", size=v") + "def g(x):\n    return x * x - 1"},
            {
                "m": CALLED.format("count", "count", ", count=v"),
                "n": "def g(x):\n    return x * x - 1",
            },
        ),
        "from vllm import m\nprint(m.f(m.g(2), size=2))",
        "5",
    ),
    "an argument that lost its place": (
        (CALLED.format("b=0", "b", ""), CALLED.format("c=0, b=0", "b", "")),
        "from vllm.m import f\nprint(f(1, (2)))",
        "3",
    ),
    "an override of a renamed method": (
        tuple(
            f"class A:\n    def {n}(self, a):\n        return abs(a) * 4\n"
            f"    def go(self):\n        return self.{n}(1)"
            for n in ("step", "stride")
        ),
        "from vllm.m import A\nclass B(A):\n    def step(self, a):\n"
        "        return -super().step(a)\nprint(B().go())",
        "-4",
    ),
    "a name in a decorator": (
        RENAMED,
        "import functools\nfrom vllm import m\n@functools.wraps(m.f)\ndef g(): ...\nprint(1)",
        "1",
    ),
    "an override": (BY_KEYWORD, CHILD.format("return super().step(a)"), ("[1]", "[1, 2]")),
    "an override, by position": (
        BY_POSITION,
        CHILD.format("return super().step(a)"),
        ("[1]", "[1, 2]"),
    ),
    "an override that forwards by name": (
        BY_POSITION,
        CHILD.format("return super().step(a=a)"),
        ("[1]", "[1, 2]"),
    ),
    "a wrapper": (
        BY_KEYWORD,
        "from vllm.m import A, run\nold = A.step\ndef step(\n    self,\n    a,\n):\n"
        "    return old(self, a) * 2\nA.step = step\nprint(run(A()))",
        ("[1, 1]", "[1, 2, 1, 2]"),
    ),
}


@pytest.mark.parametrize("name", MENDED)
def test_it_runs_on_both_and_then_without_a_branch(toy, name):
    releases, code, printed = MENDED[name]
    before, after = (printed, printed) if isinstance(printed, str) else printed
    toy.releases(*releases)
    toy.plugin(code + "\n")
    assert toy.output("old") == before
    assert toy.output("new") != after

    result = toy.fix()
    fixed = toy.main.read_text()
    assert (result.code, result.dropped, result.left) == (0, [], []), fixed
    assert (toy.output("old"), toy.output("new")) == (before, after), fixed
    assert toy.fix().files == []

    toy.prune()
    pruned = toy.main.read_text()
    assert toy.output("new") == after, pruned
    assert "vllm_release" not in pruned
    assert not any(isinstance(n, ast.Try | ast.IfExp) for n in ast.walk(ast.parse(pruned))), pruned


GROWN = "def f(a):\n    return a\ndef run(v):\n    return f(scaled(1, v))\n"
LEFT = {
    "two equally likely places": (
        (MOVED[0], {**MOVED[1], "o": f"def f{BODY}"}),
        "from vllm.m import f",
    ),
    "a namesake that does something else": (
        (MOVED[0], {"m": "", "n": "def f(path, mode):\n    with open(path, mode) as s: s.read()"}),
        "from vllm.m import f",
    ),
    "a renamed function that lost its last step": (
        tuple(
            f"def {name}(x, y):\n"
            + "".join(f"    x = x * {n} + y{n} - y\n" for n in range(9))
            + end
            for name, end in [("f", "    z = x.softmax()\n    return z"), ("g", "    return x")]
        ),
        "from vllm.m import f",
    ),
    "a stub that looks like any other": (
        ("def start(): pass", "def close(): pass"),
        "from vllm.m import start",
    ),
    "a constant beside a new one": (
        ("MAX_OLD_BLOCKS: int = 8", "MAX_NEW_BLOCKS: int = 8"),
        "from vllm.m import MAX_OLD_BLOCKS",
    ),
    "a patch on a copy that went": (
        ({"m": "from vllm.n import f", "n": f"def f{BODY}"}, {"m": "", "n": f"def f{BODY}"}),
        "from vllm import m\nm.f = lambda x: 7",
    ),
    "a keyword that no caller passed": (
        (CALLED.format("size=0", "size", ""), CALLED.format("count=0", "count", "")),
        "from vllm.m import f\nf(1, size=2)",
    ),
    "an argument that callers made up for": (
        (CALLED.format("size", "size", ", size=v"), GROWN),
        "from vllm.m import f\nf(1, size=2)",
    ),
    "a dropped argument, and another result": (
        (
            "def f(a, text):\n    return text, a\ndef run(v):\n    _, a = f(1, text=v)",
            "def f(a):\n    return a\ndef run(v):\n    a = f(1)",
        ),
        "from vllm.m import f\nprint(f(1, text=2))",
    ),
    "a dropped argument with an effect": (
        (CALLED.format("spare, b", "b", ", 0, v"), CALLED.format("b", "b", ", v")),
        "from vllm.m import f\nf(1, input(), 2)",
    ),
    "an override that would ignore it": (BY_KEYWORD, CHILD.format("return [a]")),
    "an override that would on one path": (
        BY_KEYWORD,
        CHILD.format("if a: return [a]\n        return super().step(a)"),
    ),
}


@pytest.mark.parametrize("name", LEFT)
def test_what_needs_judgement_is_listed(toy, name):
    releases, code = LEFT[name]
    toy.releases(*releases)
    toy.plugin(code)
    assert not any(finding["fixable"] for finding in toy.scan().findings)
    result = toy.fix()
    assert (result.code, result.files, toy.main.read_text()) == (1, [], code)
    assert result.left[0]["diff"].startswith("-")


def test_scan_marks_what_fix_mends(toy):
    toy.releases({"m": f"def f{BODY}def lost(): ..."}, {"m": "", "n": f"def f{BODY}"})
    toy.plugin("from vllm.m import f, lost\n")
    for _ in ("first", "from the cache"):
        marks = {finding["target"]: finding["fixable"] for finding in toy.scan().findings}
        assert marks == {"vllm.m.f": True, "vllm.m.lost": False}
    assert [each["target"] for each in toy.fix().left] == ["vllm.m.lost"]
    assert toy.main.read_text() == dedent("""
        from vllm.m import lost
        try:
            from vllm.n import f
        except ImportError:
            from vllm.m import f
    """)


def test_only_what_moved_is_branched_and_comments_follow_it(toy):
    g = "def g(text):\n    return text.upper()\n"
    toy.releases(
        f"def f{BODY}{g}def stays(): ...", {"m": "def stays(): ...", "far": f"def f{BODY}{g}"}
    )
    toy.plugin("""
        if __name__:
            pass
        from vllm.m import (f,
                            g)
        from vllm.m import (  # noqa
            f as h,  # Why.
            stays,
        )
    """)
    assert toy.fix().code == 0
    assert toy.main.read_text().partition("pass\n")[2] == dedent("""
        try:
            from vllm.far import (f,
                                  g)
        except ImportError:
            from vllm.m import (f,
                                g)
        from vllm.m import (  # noqa
            stays,
        )
        try:
            from vllm.far import (  # noqa
                f as h,  # Why.
            )
        except ImportError:
            from vllm.m import (  # noqa
                f as h,  # Why.
            )
    """)


def test_a_deprecated_alias_needs_no_branch(toy):
    alias = "def f(x):\n    '''Deprecated.'''\n    return double(x)\n"
    toy.releases(f"def double{BODY}{alias}", f"def double{BODY}")
    toy.plugin("from vllm.m import f  # Why.\n")
    assert toy.fix().code == 0
    assert toy.main.read_text() == "from vllm.m import double as f  # Why.\n"


@pytest.mark.parametrize(
    ("helper", "test", "first"),
    [
        (HELPER, 'version_is("0.1.0")', "m"),
        (
            "from vllm import __version_tuple__ as version\n"
            "def version_is(major, minor):\n    return version >= (major, minor)",
            "version_is(0, 2)",
            "n",
        ),
    ],
)
def test_the_plugins_own_helper_is_used(toy, helper, test, first):
    toy.releases(*MOVED)
    toy.plugin("from vllm.m import f\nprint(f(1))\n", util=helper)
    assert toy.fix().code == 0
    head = f"from acme.util import version_is\nif {test}:\n    from vllm.{first} import f\nelse:"
    assert toy.main.read_text().startswith(head)
    assert toy.output("old") == toy.output("new") == "4"


def test_a_helper_is_not_imported_in_a_circle(toy):
    toy.releases(*MOVED)
    toy.plugin(
        "from vllm.m import f\nprint(f(1))\n",
        util="from acme.main import f" + dedent(HELPER).join("\n\n"),
    )
    assert toy.fix().code == 0
    assert toy.output("old") == toy.output("new") == "4"


def test_a_file_that_imports_vllm_late_goes_on_doing_so(toy):
    plain = {"__init__": "from vllm._version import __version__"}
    toy.releases(*({**release, **plain} for release in RENAMED))
    toy.plugin("import sys\ndef go():\n    import vllm.m\n    return vllm.m.f(1)\n")
    assert toy.fix().code == 0
    program = "from acme.main import *; print('vllm' in sys.modules, go())"
    assert toy.output("old", program) == toy.output("new", program) == "False 4"


def test_a_declared_patch_gets_a_second_variant(toy):
    toy.releases(*RENAMED)
    head = "from vllm_compat import Patch, released\n"
    head += 'p = Patch("p", why="A.", remove_when=released(">9"))\n'
    toy.plugin(
        head + '@p.wrap("vllm.m:f", versions=">=0.1")\ndef _(original):\n    return original\n'
    )
    assert toy.fix().code == 0
    variants = '@p.wrap("vllm.m:f", versions=">=0.1,<0.2.0")\n'
    variants += '@p.wrap("vllm.m:double", versions=">=0.1,>=0.2.0")\n'
    assert variants in toy.main.read_text()
