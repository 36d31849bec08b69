"""`check` and `lock` report a removal condition that holds wherever the patch is meant to apply."""

import pytest

TYPO = "missing('vllm.typo:f')"


def declare(bench, condition, versions):
    bench.pack(f"patch.wrap('vllm.m:f', versions={versions!r})(lambda f: f)", condition)


@pytest.mark.parametrize(
    ("condition", "versions", "expected"),
    [
        (TYPO, ">=0.34", "every tracked release in its range (0.34.0..0.35.0)"),
        (f"{TYPO} | released('>=0.40')", ">=0.34", "vllm.typo:f is gone"),
        ("source_lacks('vllm.m:f', 'typo')", "==0.34.0", "in its range (0.34.0)"),
        ("exists('vllm.m:fix')", ">=0.35", "in its range (0.35.0)"),
        ("exists('vllm.m:fix')", ">=0.34", None),
        ("missing('vllm.m:fix')", ">=0.34", None),
        ("missing('vllm.m:f')", ">=0.34", None),
        (TYPO, ">=0.90", None),
    ],
)
def test_check_and_lock_report_it(bench, condition, versions, expected):
    declare(bench, condition, versions)
    old = bench.release("0.34.0", m="def f(): ...")
    new = bench.release("0.35.0", m="def f(): ...\nfix = 1")
    checked = bench.notes(old, new).get("never-applies")
    locked = [note["detail"] for note in bench.report(old, new, command="lock")["notes"]]
    assert locked == ([checked] if expected else [])
    assert checked is None if expected is None else expected in checked


def test_it_fails_a_strict_check_and_lock_says_it_in_text(bench):
    declare(bench, TYPO, ">=0.35")
    release = bench.release("0.35.0", m="def f(): ...")
    assert [bench.run("check", release, *flags)[0] for flags in ([], ["--strict"])] == [0, 1]
    status, out, _ = bench.run("lock", release)
    assert (status, "never-applies: toy: its removal condition holds" in out) == (0, True)


def test_releases_that_were_not_checked(bench):
    declare(bench, TYPO, ">=0.33")
    oldest, newest = (bench.release(v, m="def f(): ...") for v in ("0.33.0", "0.35.0"))
    assert "never-applies" not in bench.notes(newest), "it may have been needed before"
    assert "every checked release" in bench.notes(oldest, newest)["never-applies"]


def test_a_release_on_which_source_cannot_tell(bench):
    declare(bench, TYPO, ">=0.34")
    old = bench.release("0.34.0", m="def f(): ...")
    new = bench.release("0.35.0", m="def f(): ...", typo="def __getattr__(name): return g(name)")
    assert "never-applies" not in bench.notes(old, new)
