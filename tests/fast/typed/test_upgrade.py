"""What a comparison of types depends on, and what it does not."""

import sys
from pathlib import Path

import pytest

from source_trees import write
from upgrades import command
from vllm_compat._cli import main
from vllm_compat._contacts.typed import upgrade, workspace
from vllm_compat._contacts.typed.checker import Checker, CheckerError

READS = "from vllm.m import C\ndef f(c: C):\n    return c.size{}\n"
GIVES = "from vllm.m import C\ndef make() -> {}:\n    return {}\n"
TAKES = "from {} import make\ndef f():\n    return make().size\n"


@pytest.fixture(autouse=True)
def releases(workplace):
    for folder, field in (("old", "size"), ("new", "count")):
        text = f"class C:\n    {field}: int\n"
        write(Path(folder), {"vllm/__init__.py": "", "vllm/m.py": text})


@pytest.fixture
def checked(monkeypatch):
    """The names of the files that the checker is asked about."""
    names, compare = [], upgrade.compare_file

    def note(pair):
        names.append(Path(pair.draft.file.path).name)
        return compare(pair)

    monkeypatch.setattr(upgrade, "compare_file", note)
    return names


def scan(**modules):
    files = {f"acme/{name}.py": text for name, text in modules.items()}
    write(Path("plugin"), {"acme/__init__.py": "", **files})
    return command("scan", "plugin", "--base", "old", "--vllm", "new")


def breaks(**modules):
    failing = [finding for finding in scan(**modules).findings if finding["fails"]]
    return sorted(f"{Path(finding['file']).name}:{finding['line']}" for finding in failing)


@pytest.mark.parametrize(
    "comment",
    ["type: ignore", "ty: ignore", "ty:ignore[missing-attribute]", "noqa  # type: ignore"],
)
def test_comments_silence_nothing(comment):
    assert breaks(a=READS.format(f"  # {comment}")) == ["a.py:3"]


def test_nobodys_settings_are_obeyed(monkeypatch, tmp_path):
    quiet = '[rules]\nall = "ignore"\n[src]\nexclude = ["*"]\n'
    for folder in (".", "plugin", "config/ty", "scratch"):
        write(Path(folder), {"ty.toml": quiet, ".gitignore": "*"})
    monkeypatch.setenv("TY_CONFIG_FILE", str(tmp_path / "ty.toml"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    script = '# /// script\n# [tool.ty.rules]\n# all = "ignore"\n# ///\n'
    assert breaks(a=script + READS.format("")) == ["a.py:7"]
    assert sorted(path.name for path in Path("scratch").iterdir()) == [".gitignore", "ty.toml"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_any_saved_form_gives_the_same_place(encoding):
    text = f"# coding: {encoding.removesuffix('-sig')}\r\nfrom vllm.m import C\r\n\f\r\n"
    text += "def f(c: C):\r\n\treturn 'éé', getattr(c, 'other', 0), c.size\r\n"
    assert breaks(a=text.encode(encoding)) == ["a.py:5"]


def test_code_that_no_vllm_type_reaches_is_not_checked(checked):
    unrelated = "from vllm.logger import logger\ndef f(c: int):\n    return c.size\n"
    breaks(a=READS.format(""), b=unrelated)
    assert checked == ["a.py"]


@pytest.mark.parametrize(
    "user",
    [
        TAKES.format("acme.gives"),
        TAKES.format(".between"),
        "from .gives import *\ndef f():\n    return make().size\n",
        "from . import gives\ndef f():\n    return gives.make().size\n",
        "import acme.gives\ndef f():\n    return acme.gives.make().size\n",
    ],
)
def test_an_edit_reaches_the_files_whose_types_it_changes(user, checked):
    others = {"between": "from .gives import *", "other": READS.format("").replace("size", "x")}
    assert breaks(gives=GIVES.format("C", 1), user=user, **others) == ["user.py:3"]
    checked.clear()
    assert (breaks(), checked) == (["user.py:3"], [])
    assert (breaks(gives=GIVES.format("C", 2)), checked) == (["user.py:3"], ["gives.py"])
    assert breaks(gives=GIVES.format("int", 2)) == []
    assert breaks(gives=GIVES.format("C", 2)) == ["user.py:3"]
    assert "other.py" not in checked
    Path("plugin/acme/gives.py").unlink()
    assert breaks() == []


def test_a_constructors_body_gives_other_files_their_types():
    holder = "from vllm.m import C\nclass H:\n    def __init__(self):\n        self.c = {}\n"
    user = "from .holder import H\ndef f(h: H):\n    return h.c.size\n"
    assert breaks(holder=holder.format("1"), user=user) == []
    assert breaks(holder=holder.format("C()")) == ["user.py:3"]


def test_a_batch_sees_the_files_of_the_others(monkeypatch):
    monkeypatch.setattr(workspace, "LINES_IN_A_BATCH", 1)
    write(Path("new"), {"vllm/m.py": "class C:\n    def __init__(self, a): ...\n"})
    child = "from vllm.m import C\nclass Child(C): ...\n"
    user = "from .child import Child\nChild()\n"
    assert breaks(a=READS.format(""), child=child, user=user) == ["a.py:3", "user.py:2"]


def test_an_edit_of_vllm_is_seen():
    assert breaks(a=READS.format("")) == ["a.py:3"]
    write(Path("new"), {"vllm/m.py": "class C:\n    size: int = 0\n"})
    assert breaks() == []


def test_a_file_that_the_checker_fails_on_is_reported_and_tried_again(monkeypatch):
    def fail(self, path):
        raise CheckerError("the type checker failed on it")

    with monkeypatch.context() as patch:
        patch.setattr(Checker, "complaints", fail)
        result = scan(a=READS.format(""))
    assert result.code == 1
    assert "calls and attributes not checked" in result.findings[0]["detail"]
    assert breaks() == ["a.py:3"]


def test_without_the_checker_the_way_out_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ty", None)
    write(Path("plugin"), {"acme/__init__.py": READS.format("")})
    assert main(["scan", "plugin", "--base", "old", "--vllm", "new", "--offline"]) == 2
    assert "pip install 'vllm-compat[check]'" in capsys.readouterr().err
