import pytest

from source_trees import write

WRAP = "patch.wrap('vllm.m:{}'{})(lambda original: lambda *args, **kwargs: None)\n"
BODY = "(self, queue):\n  total = sum(request.tokens for request in queue)\n  return total // 2\n"


def wrap(name="f", versions=""):
    return WRAP.format(name, f", versions={versions!r}")


def test_without_a_lock_the_oldest_release_is_the_base(bench):
    bench.pack(wrap())
    new = bench.release("0.35.0", m="def f(): return 2")
    same = bench.release("0.34.0", m='def f():\n "Doc."\n return (1)  # why')
    old = bench.release("0.33.0", m="def f(): return 1")
    findings = bench.findings(new, same, old)
    assert [(f["vllm"], f["verdict"]) for f in findings] == [
        (old, "ok"),
        (same, "ok"),
        (new, "body"),
    ]
    assert findings[2]["diff"].endswith("-    return 1\n+    return 2")
    assert (bench.status, bench.run("check", "--strict", old, new)[0]) == (0, 1)


@pytest.mark.parametrize(
    ("modules", "place"),
    [
        ({"m": f"class A:\n def plan{BODY}"}, "vllm.m:A.plan"),
        ({"m": f"class B:\n def schedule{BODY}"}, "vllm.m:B.schedule"),
        ({"core": f"class A:\n def schedule{BODY}"}, "vllm.core:A.schedule"),
        ({"m": "class A:\n def shutdown(self): raise SystemExit"}, None),
    ],
)
def test_a_missing_target_comes_with_its_new_place(bench, modules, place):
    bench.pack(wrap("A.schedule"))
    old = bench.release("0.34.0", m=f"class A:\n def schedule{BODY}")
    finding = bench.findings(old, bench.release("0.35.0", **modules))[1]
    assert (finding["verdict"], finding["moved_to"], bench.status) == ("missing", place, 1)


def test_a_move_is_found_without_a_base(bench):
    bench.pack(wrap())
    (finding,) = bench.findings(bench.release("0.35.0", core="def f(): ..."))
    assert finding["moved_to"] == "vllm.core:f"


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("from vllm.utils import helper\ndef f(): ...", "missing"),
        ("def f():\n from vllm.utils import helper", "missing"),
        ("from vllm import utils\ndef f(): utils.helper()", "missing"),
        ("from . import shared\ndef f(): ...", "missing"),
        ("def g():\n from vllm.utils import helper\ndef f(): g()", "missing"),
        ("def other():\n from vllm.utils import helper\ndef f(): ...", "ok"),
        ("if TYPE_CHECKING:\n from vllm.utils import helper\ndef f(): ...", "ok"),
        ("try: from vllm.utils import helper\nexcept ImportError: pass\ndef f(): ...", "ok"),
        (
            "try: from vllm.tools import helper\nexcept ImportError: import vllm.no\ndef f(): 0",
            "ok",
        ),
        (
            "try: import vllm.no\nexcept ImportError: from vllm.utils import helper\nf = 0",
            "missing",
        ),
    ],
)
def test_the_replacements_own_imports(bench, new, expected):
    bench.pack(
        "patch.replace('vllm.m:f', 'PACK.new:f')", new=new, shared="from vllm.utils import helper"
    )
    release = bench.release("0.35.0", m="def f(): ...", utils="", tools="def helper(): ...")
    (finding,) = bench.findings(release)
    assert finding["verdict"] == expected
    assert finding["moved_to"] == ("vllm.tools:helper" if expected == "missing" else None)


def test_imports_inside_a_factory(bench):
    bench.pack("@patch.wrap('vllm.m:f')\ndef factory(f):\n import vllm.gone\n return f")
    (finding,) = bench.findings(bench.release("0.35.0", m="def f(): ..."))
    assert finding["verdict"] == "missing"
    assert f"{bench.name}/__init__.py:6 uses vllm.gone" in finding["detail"]


def test_a_replacement_that_is_not_there(bench):
    bench.pack("patch.replace('vllm.m:f', 'PACK.new:typo')", new="def f(): ...")
    assert bench.verdicts(bench.release("0.35.0", m="def f(): ...")) == ["missing"]


@pytest.mark.parametrize(
    ("upstream", "expected"),
    [
        ("class A: ...", "ok"),
        ("class A:\n def new(self): ...", "collides"),
        ("class B:\n def new(self): ...\nclass A(B): ...", "collides"),
        ("class B:\n @abstractmethod\n def new(self): ...\nclass A(B): ...", "ok"),
        ("class B:\n @abstractmethod\n def new(self, x): ...\nclass A(B): ...", "signature"),
        ("", "missing"),
    ],
)
def test_additions(bench, upstream, expected):
    bench.pack("patch.add('vllm.m:A.new', lambda self: 1)")
    assert bench.verdicts(bench.release("0.35.0", m=upstream)) == [expected]


def test_a_conditional_definition_is_judged(bench):
    bench.pack(wrap())
    old, new = (bench.release(f"0.3{n}.0", m=f"if CUDA:\n def f(): return {n}") for n in (4, 5))
    assert bench.verdicts(old, new) == ["ok", "body"]


def test_a_backport_makes_the_patch_obsolete_whatever_the_version(bench):
    bench.pack(wrap(), "source_contains('vllm.m:f', 'clamp(x)')")
    stock = bench.release("0.35.0", m="def f(x): return x  # clamp(x)")
    fork = bench.release("0.35.0+vendor", m="def f(x): return clamp( x )")
    assert (bench.verdicts(stock, fork), bench.status) == (["ok", "obsolete"], 0)


def test_out_of_range_is_no_break(bench):
    bench.pack(wrap(versions=">=0.20,<0.30"))
    releases = bench.release("0.19.0"), bench.release("0.35.0")
    assert (bench.verdicts("--strict", *releases), bench.status) == ([], 0)
    assert f"end before {releases[1]}," in bench.notes(*releases)["uncovered"]


def test_gaps_between_variants(bench):
    bench.pack(wrap(versions="<0.20") + wrap(versions=">=0.22"))
    notes = bench.notes("--strict", bench.release("0.35.0", m="def f(): ..."))
    assert (notes, bench.status) == ({"gap": "no variant covers vllm 0.20..0.21.0"}, 1)


@pytest.mark.parametrize(
    ("versions", "condition", "expected"),
    [
        ("<0.5", "released('>=99')", True),
        (">=0.30", "released('>=0.30')", True),
        (">=0.29", "released('>=0.30')", False),
        (">=0.30", "exists('vllm.m:fix')", False),
        (">=98", "released('>=99')", False),
    ],
)
def test_deletable_only_if_no_tracked_release_needs_it(bench, versions, condition, expected):
    bench.pack(wrap(versions=versions), condition)
    assert ("deletable" in bench.notes(bench.release("0.35.0", m="fix = 1"))) is expected


def test_a_checkout_without_a_version_gets_the_newest_variant(bench, monkeypatch):
    bench.pack(wrap("old", "<0.30") + wrap("f", ">=0.30,<0.34"))
    checkout = bench.release("0.1.dev7557+g977180c", m="def f(): ...")
    assert [(f["target"], f["verdict"]) for f in bench.findings(checkout)] == [("vllm.m:f", "ok")]
    assert "has no version" in bench.notes(checkout)["assumed"]
    monkeypatch.setenv("VCOMPAT_VLLM_VERSION", "0.28.0")
    assert bench.verdicts(checkout) == ["missing"]


def test_a_file_that_does_not_parse(bench):
    bench.pack(wrap())
    (finding,) = bench.findings(bench.release("0.35.0", m="\ndef f(:"))
    assert finding["verdict"] == "unknown"
    assert "vllm/m.py does not parse: line 2" in finding["detail"]


def test_another_distribution(bench):
    bench.pack("patch.replace('omni.m:A.f', lambda self: 1, versions='>=2')", package="omni")
    vllm = bench.release("0.35.0", m="class Base:\n def f(self, new): ...")
    assert (bench.verdicts(vllm), list(bench.notes(vllm))) == ([], ["not-checked"])
    omni = bench.release("2.0", "omni", m="from vllm.m import Base\nclass A(Base): ...")
    assert bench.verdicts(vllm, "--with", f"omni={omni}") == ["signature"]


def test_a_package_that_was_not_given_is_unknown(bench):
    bench.pack("patch.wrap('torch:add', repairs='plugin.m:fix')(lambda original: original)")
    vllm, plugin = bench.release("0.35.0"), bench.release("1.0", "plugin", m="")
    assert bench.verdicts(vllm, "--with", f"plugin={plugin}") == ["unknown", "missing"]
    torch = bench.release("2.0", "torch", __init__="def add(): ...")
    assert bench.verdicts(vllm, "--with", f"torch={torch}") == ["ok"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Say what to check against"),
        (["--vllm", "."], "holds no vllm package"),
        (["--vllm", "0.35.0"], "not in the cache"),
        (["--with", "./omni"], "names no distribution"),
    ],
)
def test_bad_input(bench, words, message):
    bench.pack(wrap())
    status, out, err = bench.run("check", *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize(("beside", "verdict"), [("notes", "missing"), ("tools-1.dist-info", "ok")])
def test_a_library_is_not_the_packs_code_wherever_it_is_installed(bench, beside, verdict):
    write(bench.folder, {"tools/__init__.py": "from vllm.m import gone", f"{beside}/METADATA": ""})
    bench.pack("patch.replace('vllm.m:f', 'PACK.new:f')", new="import tools\ndef f(): ...")
    assert bench.verdicts(bench.release("0.35.0", m="def f(): ...")) == [verdict]
