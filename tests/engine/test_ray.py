"""vLLM's own Ray executor, with one rank on each node of a real local cluster."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from engine_case import MAX_TOKENS, PROMPTS, states
from vllm_compat.testing._processes import process_tree

pytest_plugins = ["vllm_compat.testing.fixtures"]
pytestmark = pytest.mark.vllm(">=0.35")

COLLECTIVE = "distributed.collectives-310p"  # Its gate is shut here, so only the setting opens it.
SETTING = {"VCOMPAT_ENABLE": COLLECTIVE}


def loopback_only():
    """The prefix that runs a command with no network but loopback, where this machine allows it."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"']
    prefix.append("sh")
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return []
    return prefix


@pytest.fixture(scope="module")
def engines(tiny_model, tmp_path_factory):
    """Two engines on a cluster where one node of the two has the setting."""
    assert find_spec("ray"), "These tests need Ray: pip install ray"
    engine = {
        "model": str(tiny_model),
        "prompts": PROMPTS,
        "max_tokens": MAX_TOKENS,
        "tensor_parallel_size": 2,
        "timeout": 600,
    }
    # A class-level edit, which an actor has to know of before vLLM hands it any variable.
    edits = {
        "VCOMPAT_EARLY": "1",
        "VCOMPAT_PACKS": "hotfix_pack",
        "VCOMPAT_DISABLE": "test.function",
    }
    request = {
        "nodes": [{}, SETTING],
        "engines": {
            "with the setting": {**engine, "env": SETTING | edits},
            "without it": engine,
        },
    }
    folder = tmp_path_factory.mktemp("ray")
    asked, answered, log = folder / "request", folder / "result", folder / "log"
    asked.write_text(json.dumps(request))
    program = [sys.executable, find_spec("ray_cluster").origin, asked, answered]
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPATH"] = os.path.dirname(program[1])
    with process_tree([*loopback_only(), *program], environment, log) as cluster:
        assert cluster.wait(1400) == 0, log.read_text()
    return json.loads(answered.read_text())


def test_the_drivers_settings_reach_the_worker_on_a_node_without_them(engines, expected_tokens):
    run = engines["with the setting"]
    assert "failed" not in run, run["log"]
    assert sorted(worker["rank"] for worker in run["workers"]) == [0, 1]
    assert [states(worker)[COLLECTIVE] for worker in run["workers"]] == ["active", "active"]
    assert [states(worker)["test.config"] for worker in run["workers"]] == ["active", "active"]
    assert len({worker["digest"] for worker in run["workers"]}) == 1
    assert run["status"]["problems"] == []
    assert run["tokens"] == expected_tokens


def test_ranks_that_differ_in_a_collective_patch_stop_and_name_it(engines):
    run = engines["without it"]
    assert run.get("failed")
    assert not run["timed_out"], run["log"]
    errors = [line for line in run["log"].splitlines() if "PatchError: Ranks differ" in line]
    assert errors, run["log"]
    assert all(COLLECTIVE in line and "off on rank" in line for line in errors)
