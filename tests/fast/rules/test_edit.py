import difflib

from upgrades import Upgrade, run_both, test_check_and_scan_agree  # noqa: F401

OLD = "def f(a, used):\n    a -= used\n    return a\n"
FIXED, OTHER = OLD.replace("-= used", "= max(a - used, 0)"), OLD.replace("-= used", "//= used")
EDIT = "patch.edit('vllm.m:f', old='a -= used', new='a = max(a - used, 0)')"
NEW = "def new(*args, **kwargs): ..."


def diff(before, after):
    lines = before.splitlines(True), after.splitlines(True)
    return "".join(difflib.unified_diff(*lines, "a/vllm/m.py", "b/vllm/m.py"))


FILES = {"fix.patch": diff(OLD, FIXED)}
SERIES = {**FILES, "more.patch": diff(FIXED, FIXED.replace("0)", "1)"))}
OUTCOMES = {"ok": f"import os\n{OLD}", "obsolete": FIXED, "missing": OTHER}


def loose(name, after, scanned, files=FILES, **more):
    return Upgrade(name, OLD, after, NEW, "ok", files=files, scanned=scanned, **more)


CASES = [
    *(Upgrade(f"an edit: {v}", OLD, text, "", v, declaration=EDIT) for v, text in OUTCOMES.items()),
    *(
        Upgrade(
            f"a diff: {v}", OLD, text, "", v, declaration="patch.diff('fix.patch')", files=FILES
        )
        for v, text in OUTCOMES.items()
    ),
    Upgrade(
        "its range has ended",
        *(OLD, OTHER, "", "ok"),
        declaration="patch.diff('fix.patch', versions='<0.2')\n"
        "patch.edit('vllm.m:f', old='a //= used', new='pass', versions='>=0.2')",
        files=FILES,
        kinds=[],
    ),
    Upgrade(
        "one of two edits breaks",
        *(OLD, OTHER, "", "missing"),
        declaration=f"{EDIT}\npatch.edit('vllm.m:f', old='return a', new='return +a')",
        kinds=["crash"],
        finding={"contact": "edit", "detail": "no longer applies", "diff": "a //= used", "line": 5},
    ),
    Upgrade(
        "two patches overlap",
        *(OLD, OLD, "", "collides"),
        declaration=f"{EDIT}\nother = Patch('other', why='Why.', remove_when=released('>9'))\n"
        "other.edit('vllm.m:f', old='-= used', new='+= used')",
        finding={"on_base": True},
    ),
    loose("a file in the plugin applies", OUTCOMES["ok"], "ok", kinds=[]),
    loose("it is upstream", FIXED, "obsolete"),
    loose(
        "it breaks",
        OTHER,
        "missing",
        finding={"file": "fix.patch", "line": 3, "on_base": False, "change": "vllm/m.py has other"},
    ),
    loose("a series", OLD, "ok", SERIES, kinds=[]),
    loose("it is for another release", OLD, "unknown", {"fix.patch": diff(OTHER, FIXED)}),
    loose("it is not vLLM's", OTHER, "ok", {"x.diff": FILES["fix.patch"].replace("vllm/", "lib/")}),
    loose(
        "diffs in two folders are no series",
        *(
            OLD,
            "unknown",
            {f"{folder}/x.patch": text for folder, text in zip("ab", SERIES.values(), strict=True)},
        ),
    ),
]


def test_an_optional_patch_makes_way_where_two_overlap():
    other = "other = Patch('other', why='Why.', remove_when=released('>9'), optional=True)"
    declaration = f"{EDIT}\n{other}\nother.edit('vllm.m:f', old='-= used', new='+= used')"
    check, _ = run_both(Upgrade("", OLD, OLD, "", "", declaration=declaration))
    verdicts = {cell["patch"]: cell["verdict"] for cell in check.findings}
    assert verdicts == {"toy": "ok", "other": "collides"}
    assert not any("no longer" in cell["detail"] for cell in check.findings)
