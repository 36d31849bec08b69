"""The example in docs/testing.md, run as its reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "testing.md"


# It costs an engine, so it runs on one release: the one with fewer engine tests.
@pytest.mark.vllm(">=0.28,<0.34")
def test_the_example_passes_in_a_project_of_its_own(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)
    (tmp_path / "test_example.py").write_text(example)
    command = [sys.executable, "-m", "pytest", "-q"]
    env = {**os.environ, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}  # One process in place of three.
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
