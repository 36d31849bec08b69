"""What `fix` promises about the files that it is given."""

import os
import subprocess
from pathlib import Path

import pytest

BODY = "(x):\n    total = x + 1\n    return total * 2\n"
CODE = "# caf\xe9 \f\nx = 'caf\xe9'  ;  y = 1\nfrom vllm.m import f  # \xe9\nprint( f(1) )"
FIXED = CODE.replace(
    "from vllm.m import f  # \xe9",
    "try:\n    from vllm.n import f  # \xe9\nexcept ImportError:\n    from vllm.m import f  # \xe9",
)
SAVED = {
    "plain": lambda text: text.encode(),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: f"{text}\n".replace("\n", "\r").encode(),
    "latin-1": lambda text: f"# coding: latin-1\n{text}\n".encode("latin-1"),
    "mixed ends": lambda text: text.replace("\n", "\r\n", 1).encode(),
}
FIX = "fix", "plugin", "--base", "old", "--vllm", "new"


@pytest.fixture(autouse=True)
def moved(toy):
    toy.releases(f"def f{BODY}", {"m": "", "n": f"def f{BODY}"})


@pytest.mark.parametrize("how", SAVED)
def test_every_other_byte_stays_and_the_diff_does_the_same(toy, how):
    save = SAVED[how]
    toy.plugin(save(CODE), **{"with space": save(CODE)})
    toy.main.chmod(0o751)
    diff = toy.command(*FIX, "--diff")
    assert (diff.code, toy.main.read_bytes()) == (0, save(CODE))
    subprocess.run(["git", "apply"], input=diff.out, cwd="plugin", check=True)
    assert toy.main.read_bytes() == toy.main.with_stem("with space").read_bytes() == save(FIXED)

    toy.main.write_bytes(save(CODE))
    toy.main.chmod(0o751)
    assert toy.command(*FIX).code == 0
    assert (toy.main.read_bytes(), toy.main.stat().st_mode & 0o777) == (save(FIXED), 0o751)
    assert toy.prune().code == 0
    assert toy.main.read_bytes() == save(CODE.replace("vllm.m", "vllm.n"))


def test_nothing_outside_the_folder_is_written(toy):
    toy.plugin("")
    Path("outside.py").write_text("from vllm.m import f\n")
    os.symlink(Path("outside.py").absolute(), "plugin/acme/linked.py")
    result = toy.fix()
    assert (result.code, result.files) == (1, [])
    assert Path("outside.py").read_text() == "from vllm.m import f\n"


def test_an_edit_that_adds_a_finding_is_dropped_and_the_others_stay(toy):
    other = "def g(a):\n    return sorted(a)[0]\n"
    wider = "(x, y):\n    total = x + 1\n    return total * 2\n"
    toy.releases(f"def f{BODY}{other}", {"m": "", "n": f"def f{wider}{other}"})
    toy.plugin("from vllm.m import f\nfrom vllm.m import g\nf(1)\n")
    result = toy.fix()
    assert [each["detail"] for each in result.edits] == ["imports vllm.n:g"]
    [dropped] = result.dropped
    assert "TypeError" in dropped["reason"]
    assert result.code == 1
    assert toy.main.read_text().startswith("from vllm.m import f\ntry:")
    assert toy.fix().files == []


def test_an_ignored_finding_is_left_alone(toy):
    toy.plugin("from vllm.m import f  # vllm-compat: ignore\n")
    result = toy.fix()
    assert (result.code, result.files) == (0, [])


def test_a_file_that_cannot_be_read_is_left_to_do(toy):
    toy.plugin("from vllm.m import f\n", broken="def (")
    result = toy.command(*FIX)
    assert result.code == 1
    assert b"acme/broken.py:1" in result.out
    assert b"Changed 1 file. 1 left to do by hand." in result.out


def test_nothing_is_written_if_one_file_cannot_be(toy, monkeypatch):
    toy.plugin("from vllm.m import f\n", second="from vllm.m import f\n")
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "second.py")
    result = toy.command(*FIX)
    assert (result.code, toy.main.read_text()) == (2, "from vllm.m import f\n")
    assert "Nothing was written, as acme/second.py" in result.err


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["plugin"], "one of the arguments --vllm --oldest is required"),
        (["plugin", "--vllm", "new", "--oldest", "new"], "not allowed with"),
        (["plugin", "--base", "old", "--oldest", "new"], "--base goes with --vllm"),
        (["acme==1.0", "--vllm", "new"], "is not a folder"),
        (["plugin", "--oldest", "plugin"], "holds no vllm package"),
    ],
)
def test_bad_input_gets_one_message(toy, argv, message):
    toy.plugin("x = 1")
    result = toy.command("fix", *argv)
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert message in result.err
