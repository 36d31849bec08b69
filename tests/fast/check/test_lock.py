import json

import pytest

from vllm_compat import CompatError, Patch, missing
from vllm_compat._declare.target import Target
from vllm_compat._resolve import ABSENT, Codebase
from vllm_compat._select.lock import read_lock
from vllm_compat._select.packs import load_pack

F = Target.parse("vllm.m:f")


@pytest.fixture
def releases(bench):
    bench.pack("patch.replace('vllm.m:f', lambda: 1, versions='>=0.33')", "exists('vllm.m:fix')")
    texts = {"0.32.0": "", "0.33.0.post1": "def f(): 1 + 1", "0.34.0": "def f(): 2 + 2"}
    paths = [bench.release(version, m=text) for version, text in texts.items()]
    assert bench.run("lock", *paths)[0] == 0
    return paths


def test_locked_releases_are_reviewed(bench, releases):
    assert bench.verdicts("--strict", *releases) == ["ok", "ok"]
    assert bench.verdicts(bench.release("0.36.0", m="def f(): 2 + 2")) == ["ok"]
    changed = bench.release("0.34.0+fork", m="def f(): 3 + 3")
    assert "-    2 + 2" in bench.findings(changed, releases[2])[0]["diff"]
    (alone,) = bench.findings(changed)
    assert (alone["verdict"], alone["diff"]) == ("body", None)


def test_what_the_runtime_reads(bench, releases):
    lock, (patch,) = read_lock(bench.lock_path), load_pack(bench.name).patches
    assert lock.releases("vllm") == ["0.32.0", "0.33.0.post1", "0.34.0"]
    stock = Codebase.from_folders([bench.folder / releases[1]])
    assert lock.fingerprint(F, "0.33.0") == stock.fingerprint(F)
    assert (lock.fingerprint(F, "0.32.0"), lock.fingerprint(F, "0.1")) == (ABSENT, None)
    assert lock.obsolete_as_installed(patch, stock, "0.33.0") is False
    fork = Codebase.from_folders([bench.folder / bench.release("0.33.0", m="fix = 1")])
    assert lock.obsolete_as_installed(patch, fork, "0.33.0") is None
    edited = Patch("toy", why="A reason.", remove_when=missing("vllm.m"))
    assert (lock.obsolete(patch, "0.34.0"), lock.obsolete(edited, "0.34.0")) == (False, None)


def test_adding_a_release_keeps_the_others(bench, releases):
    before = bench.lock_path.read_text()
    new = bench.release("0.35.0", m="def f(): 2 + 2\nfix = 1")
    assert bench.run("lock", "--check", releases[0])[0] == 0
    assert bench.run("lock", "--check", new)[0] == 1
    assert bench.lock_path.read_text() == before
    assert bench.run("lock", new)[0] == 0
    added = bench.lock_path.read_text()
    assert json.loads(added)["conditions"]["toy"]["holds"] == {"0.32.0": False, "0.35.0": True}
    bench.lock_path.unlink()
    bench.run("lock", new, *releases)
    assert bench.lock_path.read_text() == added


@pytest.mark.parametrize(
    ("version", "text", "message"),
    [(None, "", "has no version"), ("0.35.0", "def f(:", "does not parse"), ("0.34", "", "both")],
)
def test_what_cannot_be_locked_changes_nothing(bench, releases, version, text, message):
    before = bench.lock_path.read_text()
    status, _, err = bench.run("lock", *releases, bench.release(version, m=text))
    assert (status, bench.lock_path.read_text()) == (2, before)
    assert message in err


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"format": 1', '"format": 2'),
        ('"conditions"', '"other"'),
        ('"0.32.0",', '"soon",'),
        ('"absent"', "[]"),
        ('"0.32.0": false', '"0.9": false'),
        ("{", "<<<<<<< HEAD"),
    ],
)
def test_a_damaged_lock_is_refused(bench, releases, old, new):
    bench.lock_path.write_text(bench.lock_path.read_text().replace(old, new))
    with pytest.raises(CompatError, match="vllm-compat lock"):
        read_lock(bench.lock_path)
    assert bench.run("check", releases[0])[0] == 2
