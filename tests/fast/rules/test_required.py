from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

F = "def f(a): ..."
DECLARE = "patch = Patch('hot', why='Why.', remove_when={}, required={})\n"
WRAP = "patch.wrap('vllm.m:f', versions={!r})(lambda original: original)"


def pinned(name, versions, verdict, condition="released('>9')", required=True, **more):
    text = f"{WRAP.format('')}\n{DECLARE.format(condition, required)}{WRAP.format(versions)}"
    return Upgrade(name, F, F, "", verdict, declaration=text, **more)


CASES = [
    pinned("its range covers the release", ">=0.1", "ok"),
    pinned("its range has ended", "==0.1.0", "missing", finding={"detail": "it is required"}),
    pinned("it is obsolete there", "==0.1.0", "obsolete", "released('>=0.2')"),
    pinned("it is not required", "==0.1.0", "ok", required=False),
]
