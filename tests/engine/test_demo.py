"""scripts/demo, which builds an environment that has no Triton and downloads a small model."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

from checkout import ROOT
from vllm_compat._select.matrix import load_matrix

pytestmark = pytest.mark.vllm(f"=={load_matrix().pinned}")


def demo(**env):
    command = [sys.executable, ROOT / "scripts/demo"]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=1000
    )


def test_it_generates_with_no_triton_installed():
    done = demo()
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"vLLM {metadata.version('vllm')}, no Triton installed" in done.stdout
    assert "Answer: The quick brown fox" in done.stdout.replace('"', "")


def test_the_same_engine_does_not_start_without_the_patches():
    done = demo(VCOMPAT_DISABLE="all")
    assert done.returncode == 1, done.stdout + done.stderr
    assert "requires Triton" in done.stdout
