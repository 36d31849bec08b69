import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vllm_compat._report import escaping as render

AWKWARD = 'def f(): return "``` <b>|[/red] ##[error] 100%"'


@pytest.fixture(autouse=True)
def no_job_summary(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture
def releases(bench):
    bench.pack("patch.replace('vllm.m:f', lambda: 1)")
    texts = {"0.33.0": "def f(): ...", "0.34.0": AWKWARD, "0.35.0": ""}
    return [bench.release(version, m=text) for version, text in texts.items()]


def test_text(bench, releases):
    status, out, _ = bench.run("check", *releases)
    rows = [line.split() for line in out.splitlines()]
    assert (status, rows[:2]) == (1, [["vllm", *releases], ["toy", "ok", "body", "missing"]])
    assert "<b>|[/red]" in out
    assert f"missing: toy on {releases[2]}: `f` is gone\n" in out
    assert f"--> {bench.name}/__init__.py:3\n    | patch = Patch(" in out
    assert "Covered 1 file: 1 patch.\n" in out
    assert out.endswith("1 ok, 1 body, 1 missing. Action needed.\n")


def test_markdown(bench, releases):
    out = bench.run("check", "--format", "markdown", *releases)[1]
    assert "| toy | ok | body | missing |" in out
    assert "\n````diff\n" in out


def test_annotations_point_at_the_declaration(bench, releases):
    error, warning, _ = bench.run("check", "--format", "github", *releases)[1].splitlines()
    assert error.startswith(f"::error file={bench.name}/__init__.py,line=3,title=missing%3A toy")
    assert warning.startswith("::warning ")
    assert "100%25" in warning
    assert "##[" not in warning


@pytest.mark.parametrize("strict", [False, True])
def test_json_says_where_why_and_whether_each_cell_fails(bench, releases, strict):
    report = bench.report(*releases, *["--strict"] * strict)
    assert [(f["verdict"], f["change"], f["fails"]) for f in report["findings"]] == [
        ("ok", None, False),
        ("body", "vllm.m:f has another body", strict),
        ("missing", "vllm.m:f is gone", True),
    ]
    gone = report["findings"][2]
    assert (gone["file"], gone["line"], gone["contact"]) == (
        f"{bench.name}/__init__.py",
        3,
        "patch",
    )
    assert (report["covered"]["files"], report["covered"]["contacts"]["patch"]) == (1, 1)


def test_a_note_is_in_every_format(bench):
    bench.pack("patch.replace('vllm.m:f', lambda: 1, versions='<0.34')")
    releases = [bench.release(version, m="def f(): ...") for version in ("0.33.0", "0.34.0")]
    [detail] = bench.notes(*releases).values()
    for name in "text", "markdown", "github", "html":
        assert "uncovered" in bench.run("check", "--format", name, *releases)[1]
    [run] = json.loads(bench.run("check", "--format", "sarif", *releases)[1])["runs"]
    assert [r["message"]["text"] for r in run["results"]] == [f"uncovered: toy: {detail}"]


def test_markup_stays_text():
    assert render.prose("`a_b` `<i>` ``x``") == r"`a_b` \`&lt;i&gt;\` \`\`x\`\`"
    assert render.markdown("<b>|[a](b)\n*") == r"&lt;b&gt;\|\[a\]\(b\) \*"
    assert render.plain("\x1b[2J\u202e\n ::error::x") == "\\x1b[2J\\u202e\n \\::error::x"


@given(st.text(), st.text())
def test_an_annotation_is_one_printable_line(title, message):
    assert render.annotation("error", message, title=title).isprintable()


def test_a_wide_grid_joins_equal_releases_and_wraps(monkeypatch):
    monkeypatch.setenv("COLUMNS", "16")
    text = render.grid("", list("1234567"), {"p": [*["ok"] * 5, "body", "missing"]})
    assert text.splitlines() == ["   1..5  6", "p  ok    body", "", "   7", "p  missing"]
