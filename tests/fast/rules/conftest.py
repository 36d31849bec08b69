"""Each rule has a file here, with a table `CASES`, and a test that takes `case` gets each row."""

import shutil
from pathlib import Path

import pytest

from upgrades import command, run_both


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", metafunc.module.CASES, ids=str)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VCOMPAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VCOMPAT_VLLM_VERSION", raising=False)


@pytest.fixture
def scan_on():
    """Scan a case on its new release and on a third, whose ``vllm.m`` has the given text."""

    def scan(case, later):
        run_both(case)
        shutil.copytree("new", "later")
        Path("later/vllm/m.py").write_text(later)
        Path("later/vllm/_version.py").write_text("__version__ = '0.3.0'")
        return command("scan", "plugin", "--base", "old", "--vllm", "new", "--vllm", "later")

    return scan
