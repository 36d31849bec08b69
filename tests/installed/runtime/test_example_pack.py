"""The documented pack, installed as a distribution of its own, on the real vLLM."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from checkout import script_module
from manual import EXAMPLE
from vllm_compat.testing import reference_environment


@pytest.mark.vllm(">=0.35")
def test_it_is_found_by_its_entry_point_and_proves_itself(tmp_path):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site"
    uv = script_module("envs").uv
    uv("pip", "install", "-q", "--python", sys.executable, "--target", site, source)
    env = {**os.environ, **reference_environment(), "PYTHONPATH": str(site)}
    command = [sys.executable, "-m", "vllm_compat", "verify", "acme.*", "--json"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    [result] = json.loads(done.stdout)["results"]
    assert (result["id"], result["verdict"]) == ("acme.prefixed-ids", "needed"), result
