"""A plugin for 0.28.0 is fixed for 0.35.0, and then runs in the real engine of either."""

import ast
import json
import os
import subprocess
import sys

import pytest

from engine_case import MAX_TOKENS, PROMPTS
from source_trees import write
from vllm_compat.testing.engine import EngineFailed, run_engine

pytest_plugins = ["vllm_compat.testing.fixtures"]
pytestmark = pytest.mark.vllm(">=0.28,<=0.35.0")

# It imports a name that moved, patches a function that moved, and wraps a method that has grown.
PLUGIN = """
    def register():
        from vllm.v1.core import kv_cache_utils
        from vllm.v1.core.kv_cache_utils import _largest_divisor_at_most
        from vllm.v1.core.sched.scheduler import Scheduler

        get_groups = kv_cache_utils.get_kv_cache_groups
        make_stats = Scheduler.make_stats

        def noted_groups(vllm_config, kv_cache_spec):
            print("acme: groups of", _largest_divisor_at_most(12, 5), flush=True)
            return get_groups(vllm_config, kv_cache_spec)

        def noted_stats(
            self,
            spec_decoding_stats=None,
            kv_connector_stats=None,
            cudagraph_stats=None,
            perf_stats=None,
        ):
            print("acme: stats made", flush=True)
            return make_stats(
                self, spec_decoding_stats, kv_connector_stats, cudagraph_stats, perf_stats
            )

        kv_cache_utils.get_kv_cache_groups = noted_groups
        Scheduler.make_stats = noted_stats
"""


@pytest.fixture
def plugin(tmp_path):
    files = {
        "acme/__init__.py": PLUGIN,
        "acme-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n",
        "acme-1.0.dist-info/entry_points.txt": "[vllm.general_plugins]\nacme = acme:register\n",
    }
    return write(tmp_path / "plugin", files)


def command(*words):
    argv = [sys.executable, "-m", "vllm_compat", *map(str, words), "--json"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def generate(plugin, model):
    path = os.pathsep.join(filter(None, [str(plugin), os.environ.get("PYTHONPATH")]))
    return run_engine(model, PROMPTS, max_tokens=MAX_TOKENS, env={"PYTHONPATH": path})


@pytest.mark.vllm("==0.35.0")
def test_as_written_it_stops_the_new_engine(plugin, tiny_model):
    with pytest.raises(EngineFailed, match="cannot import name '_largest_divisor_at_most'"):
        generate(plugin, tiny_model)


def test_fixed_it_runs_and_then_loses_its_branches(plugin, tiny_model, expected_tokens):
    assert command("fix", plugin, "--base", "0.28.0", "--vllm", "0.35.0")["edits"]
    run = generate(plugin, tiny_model)
    assert run.tokens == expected_tokens
    assert "acme: groups of 4" in run.log
    assert "acme: stats made" in run.log

    assert command("fix", plugin, "--oldest", "0.35.0")["edits"]
    tree = ast.parse((plugin / "acme/__init__.py").read_text())
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.If | ast.IfExp | ast.Try)]
    command("scan", plugin, "--base", "0.35.0")
