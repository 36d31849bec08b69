"""The commands in the docs run, and print what the docs show."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from checkout import ROOT
from manual import EXAMPLE, PAGES, commands
from vllm_compat._fetch import open_source


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("page", [p for p in PAGES if any(commands(p))], ids=lambda p: p.name)
def test_a_pages_commands_in_order(page, tmp_path):
    """In a plugin's folder, with a checkout of vLLM beside it."""
    plugin = shutil.copytree(EXAMPLE, tmp_path / "plugin")
    (tmp_path / "vllm").symlink_to(open_source("0.35.0").root)
    matrix = shutil.copy(ROOT / "version_matrix.yaml", tmp_path)
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "VCOMPAT_STATE_DIR": str(tmp_path / "state"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }
    for command, shown in commands(page):
        line = command.replace("matrix --update", f"matrix --update --file {matrix}")
        done = subprocess.run(line, shell=True, cwd=plugin, env=env, capture_output=True, text=True)
        assert done.returncode in (0, 1), f"{command}: {done.stderr}"
        assert "Traceback" not in done.stderr, command
        for output in shown:
            assert words(output) in words(done.stdout), command
