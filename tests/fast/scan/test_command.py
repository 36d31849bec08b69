"""The command as a project would use it: inputs, outputs, baselines and the starter pack."""

import json
import textwrap
import zipfile
from pathlib import Path

import pytest

from index_server import Index, isolate, zipped
from scanning import NEW, OLD, report, run, scan, write

LOST = "from vllm import ops\nops.dropped = print\n"
CHANGED = "from vllm import ops\nops.edited = lambda x: 1\n"


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + LOST.encode(),
        LOST.replace("\n", "\r\n").encode(),
        LOST.replace("\n", "\r").encode(),
        b"# coding: latin-1\nfrom vllm import ops; ops.dropped = '\xe9'",
    ],
)
def test_encodings_and_newlines_are_read(data):
    found = report({"patch.py": data})
    assert ([site["line"] for site in found.sites], found.warnings) == ([2], [])


@pytest.mark.parametrize(
    "data",
    [b"def f(:", b"x = '\xff'", b"# coding: nonsense\n", b"x = 1\0", b"x = " + b"1+" * 9000 + b"1"],
    ids=["syntax", "bytes", "coding", "null", "deep"],
)
def test_an_unreadable_file_is_named_and_is_not_clean(data):
    found = report({"bad.py": data, "patch.py": CHANGED})
    assert [warning["file"] for warning in found.warnings] == ["acme/bad.py"]
    assert "acme/bad.py" in found.err
    assert (len(found.sites), found.code) == (1, 1)
    assert report({}, "--exclude", "*/bad.py").code == 0


def test_tests_are_scanned_on_request():
    files = {"tests/test_it.py": LOST}
    assert (report(files).code, report(files, "--tests").code) == (0, 1)


def test_a_wheel_and_a_package_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    files = {
        "acme/__init__.py": "from vllm import ops",
        "acme/p.py": "from . import ops\nops.a = 1",
    }
    write(tmp_path, files)
    with zipfile.ZipFile("acme-1.0-py3-none-any.whl", "w") as wheel:
        for name in files:
            wheel.write(name)
    for source, file in ("acme-1.0-py3-none-any.whl", "acme/p.py"), ("acme", "p.py"):
        sites = json.loads(run(source, "--base", "old", "--json").out)["sites"]
        assert [(s["file"], s["verdicts"]) for s in sites] == [(file, {"old": "adds"})]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["nowhere", "--base", "old"], "neither a release nor a path"),
        (["0.35.0", "--base", "old"], "SOURCE is the plugin"),
        (["empty", "--base", "old"], "no Python files"),
        (["plugin", "--base", "plugin"], "no vllm package"),
        (["plugin", "--base", "old", "--html", "no/such.html"], "folder that exists"),
        (["plugin", "--base", "old", "--baseline", "absent"], "--write-baseline"),
        (["plugin", "--base", "old", "--baseline", "plugin/a.py"], "not a baseline"),
        (["plugin", "--base", "old", "--baseline", "future.json"], "format version"),
        (["plugin", "--base", "old", "--emit-pack", "plugin/a.py"], "may hold your edits"),
    ],
)
def test_bad_input_gets_one_message(argv, message):
    write(Path(), {"plugin/a.py": LOST, "empty/README": "", "future.json": '{"version": 2}'})
    result = run(*argv)
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert message in result.err


@pytest.mark.parametrize(
    ("site", "code"),
    [
        ("ops.dropped = print  # vllm-compat: ignore", 0),
        ("# vllm-compat: ignore[missing] it goes next month\nops.dropped = print", 0),
        ("ops.dropped = (\n    print\n)  # vllm-compat: ignore[no-op]", 0),
        ("from vllm.ops import (  # vllm-compat: ignore[import]\n    dropped,\n)", 0),
        ("ops.dropped = print  # vllm-compat: ignore[body]", 1),
        ("ops.dropped = '# vllm-compat: ignore'", 1),
        ("x = 1  # vllm-compat: ignore\nops.dropped = print", 1),
    ],
)
def test_ignore_comment(site, code):
    assert scan(f"from vllm import ops\n{site}").code == code


def test_a_baseline_fails_only_on_new_findings():
    assert scan(LOST, "--write-baseline", "known.json").code == 0
    assert scan("\n\n" + LOST, "--baseline", "known.json").code == 0
    found = report(LOST + "ops.relocated = print", "--baseline", "known.json")
    assert [f["target"] for f in found.findings if f["fails"]] == ["vllm.ops.relocated"]
    assert scan(LOST + "ops.dropped = id", "--baseline", "known.json").code == 1
    assert "1 in the baseline no longer found" in scan("", "--baseline", "known.json").out


def test_a_baseline_accepts_one_change_of_a_body_and_not_the_next():
    options = "--strict", "--baseline", "known.json"
    scan(CHANGED, "--write-baseline", "known.json")
    assert scan(CHANGED, *options).code == 0
    upstream = Path("new/vllm/ops.py")
    upstream.write_text(upstream.read_text().replace("len(x), 1", "len(x), 2"))
    assert scan(CHANGED, *options).code == 1


@pytest.fixture
def published(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with Index() as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        for version, release in {"1.0.0": OLD, "2.0.0": NEW}.items():
            files = {name: textwrap.dedent(text) for name, text in release.items()}
            files[f"vllm-{version}.dist-info/METADATA"] = f"Name: vllm\nVersion: {version}\n"
            index.files[f"vllm-{version}-py3-none-any.whl"] = zipped(files)
        yield


def test_a_plugin_that_pins_its_vllm_needs_no_options(published, monkeypatch):
    write(Path("plugin"), {"acme/__init__.py": LOST, "requirements.txt": "vllm==1.0.0+cpu\n"})
    monkeypatch.chdir("plugin")
    result = run(".")
    assert result.code == 1
    assert result.out.startswith("Scanned . against vLLM 2.0.0. The base is vLLM 1.0.0")
    assert (result.out + result.err).count("from the pin in requirements.txt") == 1
    assert "requirements.txt" in json.loads(run(".", "--json").out)["base_reason"]


@pytest.mark.parametrize("base", ["1.0.0", "1.0.0+cpu"])
def test_with_a_base_alone_that_is_what_is_scanned(published, base):
    write(Path("plugin"), {"acme/__init__.py": LOST})
    result = run("plugin", "--base", base, "--json")
    found = json.loads(result.out)
    assert (result.code, found["releases"], found["base_reason"]) == (0, [found["base"]], None)
    assert found["base"].startswith("1.0.0")


def test_a_plugin_that_leaves_its_base_open_is_asked_for_it():
    write(Path("plugin"), {"acme/__init__.py": LOST, "requirements.txt": "vllm>=0.20\n"})
    result = run("plugin")
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert "Pass --base" in result.err
