import json
import re
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from vllm_compat import CompatError
from vllm_compat._cli import main
from vllm_compat._select.matrix import (
    MAX_BYTES,
    TrackedRelease,
    default_path,
    load_matrix,
    parse_matrix,
)

GOOD = """\
format: 1
pinned: 0.30
releases:
  - {vllm: 0.30, tier: engine, python: ">=3.10", torch: 2.10}
  - vllm: "0.9.1"
    tier: static
    torch:
    cann: 8.2.RC1
    resolve_as_of: 2025-06-17
    requires: ["numpy<2"]
companions:
  VLLM_Omni: [0.30, 0.4]
"""


def test_versions_are_read_as_written_and_sorted_as_versions():
    matrix = parse_matrix(GOOD)
    assert matrix.pinned == "0.30"
    assert matrix.releases == (
        TrackedRelease(
            "0.9.1", "static", cann="8.2.RC1", resolve_as_of="2025-06-17", requires=("numpy<2",)
        ),
        TrackedRelease("0.30", "engine", python=">=3.10", torch="2.10"),
    )
    assert matrix.companions == {"vllm-omni": ("0.4", "0.30")}
    assert matrix.find("0.30.0") == matrix.releases[1]
    assert matrix.find("0.3") is matrix.find("main") is None


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("format: 1", "format: 2\nnew: key", "1: expected format 1"),
        ("format: 1", "", "2: 'format' is missing"),
        ("pinned: 0.30", "pinned: 0.3", "2: the pinned 0.3 is not under 'releases'"),
        ("pinned: 0.30", "pinned: 0.30\npinned: 0.9.1", "3: 'pinned' is given twice"),
        ("pinned: 0.30", "pinned: [0.30]", "2: expected a version such as 0.35.0, not a sequence"),
        ("pinned: 0.30", "pinned: *other", "2: aliases are not supported"),
        ("pinned: 0.30", "pinned: " + "[" * 50, "2: this is nested too deeply"),
        ("pinned: 0.30", "pinned: " + "[" * 100_000, "2: "),
        (
            "tier: engine",
            "tier: full",
            "4: expected a tier (static, installed, engine), not 'full'",
        ),
        ('">=3.10"', "3.10", "4: expected a quoted range"),
        ('">=3.10"', '","', "4: expected a quoted range"),
        ("2.10}", "2.10", "5: not valid YAML"),
        ('"0.9.1"', '"0.30.0"', "5: 0.30.0 is already on line 4"),
        ('"0.9.1"', "0,9,1", "5: expected a version"),
        ("    tier: static\n", "", "5: 'tier' is missing"),
        ("    tier: static", "\ttier: static", "6: use spaces, not a tab"),
        ("format: 1", "format:\xa01", "1: use spaces, not a no-break space"),
        ('requires: ["numpy<2"]', "without: [numpy<2]", "10: expected a distribution's name"),
        ("    torch:", "    torch-npu:", "7: unknown key 'torch-npu'. Did you mean 'torch_npu'?"),
        ("8.2.RC1", "8.2\x1b", "8: remove the character '\\x1b'"),
        ("2025-06-17", "2025-17-06", "9: expected a day"),
        ('["numpy<2"]', "numpy<2", "10: expected a list of requirements"),
        ('"numpy<2"', '"--no-deps"', "10: expected a requirement"),
        ("[0.30, 0.4]", "[0.4, 0.4.0]", "12: 0.4.0 is already on line 12"),
        ("VLLM_Omni", "vllm", "12: the releases of vllm are listed already"),
        (GOOD, "# Nothing.", "1: the file is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_reported_with_its_line(old, new, expected):
    with pytest.raises(CompatError, match=re.escape(f"m.yaml:{expected}")):
        parse_matrix(GOOD.replace(old, new), "m.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "m").write_bytes(("\ufeff" + GOOD.replace("\n", "\r\n")).encode(encoding))
    assert load_matrix(tmp_path / "m") == parse_matrix(GOOD)


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "big").write_text("#" * (MAX_BYTES + 1))
    (tmp_path / "latin").write_bytes(b"format: 1\n# \xe9\n")
    for name, message in {"big": "is over", "latin": ":2: .*UTF-8", "none": "Cannot read"}.items():
        with pytest.raises(CompatError, match=message):
            load_matrix(tmp_path / name)


PIECES = st.text(max_size=3) | st.sampled_from(
    [*"[]{}:,-#&*!|>?'\"\n\t ", "---\n", "\\ud800", "\\UFFFFFFFF", "!!binary ", "<<: ", "9" * 300]
)


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, len(GOOD)), st.integers(0, 12), PIECES), max_size=3))
def test_any_edit_gives_a_matrix_or_one_line_that_says_where(edits):
    text = GOOD
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    try:
        matrix = parse_matrix(text, "m")
    except CompatError as error:
        assert re.fullmatch(r"m:[1-9]\d*: [^\n]+", str(error))
    else:
        assert matrix.find(matrix.pinned)


def test_the_command_prints_a_table_and_json(tmp_path, capsys):
    (tmp_path / "m").write_text(GOOD)
    assert main(["matrix", "--file", str(tmp_path / "m")]) == 0
    assert ["0.30", "engine", ">=3.10", "2.10"] in map(
        str.split, capsys.readouterr().out.split("\n")
    )
    assert main(["matrix", "--file", str(tmp_path / "m"), "--tier", "installed", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert [(r["vllm"], r["tier"]) for r in data["releases"]] == [("0.30", "engine")]


def test_an_editable_install_reads_the_checkouts_file():
    assert default_path() == Path(__file__).resolve().parents[3] / "version_matrix.yaml"


def test_the_vllm_extra_is_the_pinned_release():
    extra = [r for r in metadata.requires("vllm-compat") if re.search("extra == .vllm.$", r)]
    assert [r.partition(";")[0].strip() for r in extra] == [f"vllm=={load_matrix().pinned}"]


def test_no_minor_is_left_out():
    matrix = load_matrix()
    minors = {Version(release.vllm).minor for release in matrix.releases}
    assert minors >= set(range(Version(matrix.track_from).minor, max(minors)))
