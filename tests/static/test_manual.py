"""The commands in the docs run, and print what the docs show."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from checkout import ROOT
from manual import EXAMPLE, PAGES, commands

CASES = {command: shown for page in PAGES for command, shown in commands(page)}


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("command", CASES)
def test_command(command, tmp_path):
    shutil.copytree(EXAMPLE / "acme_pack", tmp_path / "acme_pack")
    line, _, _ = command.partition("  #")
    if "matrix --update" in line:
        line += f" --file {shutil.copy(ROOT / 'version_matrix.yaml', tmp_path)}"
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "VCOMPAT_STATE_DIR": str(tmp_path / "state"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }
    done = subprocess.run(line, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    assert "Traceback" not in done.stderr
    for shown in CASES[command]:
        assert words(shown) in words(done.stdout)
