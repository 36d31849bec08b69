import pytest

from upgrades import Upgrade, run_both, test_check_and_scan_agree  # noqa: F401

BODY = "(a):\n    total = sum(item.size for item in a if item.is_live)\n    return total // {}\n"
OLD, EDITED = (f"def f{BODY.format(n)}" for n in (2, 3))
CLASS = "class f:\n    def run(a):\n        return sum(item.size for item in a if item) // {}\n"
FIELD = "class C:\n def __init__(self):\n  self.f = {}"


def changed(name, code, why, **more):
    return Upgrade(name, OLD, EDITED, code, "body", "vllm.m:f", finding={"detail": why}, **more)


CASES = [
    Upgrade(
        "another body",
        OLD,
        EDITED,
        "def new(a): return 0",
        "body",
        "vllm.m:f",
        kinds=["changed"],
        finding={
            "detail": "changed since old; the patch replaces it",
            "diff": "-    return total // 2\n+    return total // 3",
            "change": "vllm.m:f has another body",
        },
    ),
    changed("a copy", f"def new{BODY.format('2 + a.offset')}", "copies the old body"),
    changed("a few shared words", "def new(a):\n    return a.total or b or c", "replaces it"),
    changed(
        "the same words in another order",
        "def new(a):\n    total(2, is_live.item, a, item, size.item, sum, total)",
        "replaces it",
    ),
    changed("a wrapper", "def new(f):\n    return lambda a: f(a)", "builds on it", action="wrap"),
    changed("a saved original", "def new(a): return a._original_f()", "builds on it"),
    changed(
        "wrapt",
        "def new(a): ...",
        "builds on it",
        assignment="import wrapt\nwrapt.wrap_function_wrapper('vllm.m', 'f', new)",
    ),
    Upgrade(
        "a class that copies one method and adds another",
        *(CLASS.format(2), CLASS.format(3)),
        CLASS.replace("class f", "class new").format(5) + "    def more(a): ...",
        "body",
        "vllm.m:f",
        finding={"detail": "copies"},
    ),
    Upgrade(
        "a class that only adds a method",
        *(CLASS.format(2), CLASS.format(3)),
        "import vllm.m\nclass new(vllm.m.f):\n    def more(a): ...",
        "body",
        "vllm.m:f",
        finding={"detail": "builds on it"},
    ),
    Upgrade(
        "docstrings, comments and annotations",
        OLD,
        OLD.replace("(a):", "(a: list):\n    'Doc.'  # why"),
        "def new(a): ...",
        "ok",
        "vllm.m:f",
        kinds=[],
    ),
    Upgrade(
        "a break makes it beside the point",
        OLD,
        EDITED.replace("(a)", "(a, b)"),
        "def new(a): ...",
        "signature",
        "vllm.m:f",
        kinds=["crash"],
        finding={"diff": "+def f(a, b)"},
    ),
    *(
        Upgrade(
            f"what only instances have is set to {value}",
            *(FIELD.format(1), FIELD.format(value), "new = property(lambda self: 1)"),
            "missing",
            "vllm.m:C.f",
            scanned=scanned,
        )
        for value, scanned in ((1, "ok"), (2, "body"))
    ),
    *(
        Upgrade(
            f"the plugin falls back to another name with {verdict}",
            OLD,
            {"m": "", "n": after},
            f"def new{BODY.format(2)}",
            "missing",
            "vllm.m:f",
            assignment="try: from vllm import n as home\n"
            "except ImportError: from vllm import m as home\nhome.f = new",
            scanned=verdict,
            finding=finding,
        )
        for after, verdict, finding in (
            (OLD, "ok", {}),
            (EDITED, "body", {"detail": "vllm.n.f, which has changed since old; the patch copies"}),
        )
    ),
    Upgrade(
        "the definition has no source",
        OLD,
        "from vllm._C import f",
        "def new(a): ...",
        "unknown",
        "vllm.m:f",
        finding={"detail": "cannot be read"},
    ),
    Upgrade(
        "half of its words make a copy",
        *("def f(a):\n    return a", "def f(a):\n    return -a", "def new(a):\n    return b"),
        *("body", "vllm.m:f"),
        finding={"detail": "copies"},
    ),
]


@pytest.mark.parametrize(
    ("before", "after", "detail"),
    [
        (OLD, OLD, ""),
        (OLD, "", "vllm.m has no 'f'; the assignment still succeeds, and nothing reads the name"),
        ("", OLD, "upstream now has its own, at vllm/m.py:1"),
    ],
    ids=["the same", "gone", "new"],
)
def test_it_says_nothing_unless_there_are_two_bodies_that_differ(before, after, detail):
    _, scan = run_both(Upgrade("", before, after, "def new(a): ...", "", "vllm.m:f"))
    assert [site["details"]["new"]["detail"] for site in scan.sites] == [detail]


def test_each_new_body_is_a_finding_of_its_own(scan_on):
    scan = scan_on(changed("", "def new(a): ...", ""), f"def f{BODY.format(4)}")
    assert sorted(finding["releases"] for finding in scan.findings) == [["later"], ["new"]]
