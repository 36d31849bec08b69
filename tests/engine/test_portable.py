"""Real engines with Triton off: against upstream's kernels, and on a vendor's own platform."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from checkout import ROOT
from engine_case import MAX_TOKENS, PROMPTS, states
from vllm_compat.testing import reference_environment
from vllm_compat.testing.server import serve

pytest_plugins = ["vllm_compat.testing.fixtures"]
pytestmark = pytest.mark.vllm(">=0.34")


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    """The tiny model, with a tokenizer that has a token for each byte."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("model") / "bytes")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=alphabet[-1]).save_pretrained(
        folder
    )
    return folder


def mixed_requests(model, draft_model, **env):
    output = model.parent / "report.json"
    child = subprocess.run(
        [sys.executable, find_spec("mixed_requests").origin, output, model, draft_model],
        env=os.environ | env | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert child.returncode == 0, child.stderr[-6000:]
    return json.loads(output.read_text())


@pytest.fixture(scope="module")
def portable(model, tiny_draft_model):
    return mixed_requests(model, tiny_draft_model, **reference_environment(triton=False))


@pytest.fixture(scope="module")
def interpreted(model, tiny_draft_model):
    env = reference_environment(triton=True) | {"VCOMPAT_DISABLE": "all"}
    return mixed_requests(model, tiny_draft_model, **env)


@pytest.mark.parametrize("engine", ["plain", "draft model"])
def test_a_seed_gives_the_tokens_of_upstreams_kernels(portable, interpreted, engine):
    ours, theirs = portable[engine], interpreted[engine]
    assert ours["tokens"] == theirs["tokens"]
    assert ours["ranks"] == theirs["ranks"]
    assert ours["logprobs"] == pytest.approx(theirs["logprobs"], abs=1e-4)


@pytest.mark.parametrize("engine", ["plain", "ngram", "draft model"])
def test_the_mix_used_what_it_was_meant_to(portable, engine):
    run = portable[engine]
    assert re.fullmatch(r"[a-f]{4}-[0-9]{5}", run["text"])
    assert len(run["tokens"]["minimum length"]) >= 6
    assert set(run["tokens"]["bias"]) <= {65, 66, 67}
    used = ["num_preemptions", "prefix_cache_hits"]
    if engine != "plain":
        used.append("spec_decode_num_accepted_tokens")
    assert all(run["counters"][f"vllm:{name}"] > 0 for name in used), run["counters"]


def test_a_feature_without_its_kernels_is_refused_at_start_up(portable):
    assert "speculation by the method 'suffix', which launches" in portable["refusal"]


def test_a_model_whose_layer_cannot_run_is_refused_before_any_request(portable):
    assert "A trial step failed in vllm.model_executor.layers.fused_moe" in portable["experts"]


def test_the_example_platform_serves_on_two_ranks(tiny_model, expected_tokens, tmp_path):
    example = ROOT / "examples/acme-platform"
    entry_point = (example / "pyproject.toml").read_text().splitlines()[-1].replace('"', "")
    installed = tmp_path / "acme_platform-0.1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: acme-platform\nVersion: 0.1.0\n")
    (installed / "entry_points.txt").write_text(f"[vllm.platform_plugins]\n{entry_point}\n")
    env = reference_environment(triton=False) | {
        "VCOMPAT_REFERENCE_PLATFORM": "0",
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{example}",
    }
    with serve(tiny_model, env=env, tensor_parallel_size=2) as server:
        request = {"prompt": PROMPTS[0], "top_p": 0.8, "seed": 1, "return_token_ids": True}
        first, second = (json.loads(server.request("/v1/completions", request)) for _ in range(2))
        assert first["choices"][0]["token_ids"] == second["choices"][0]["token_ids"]
        assert server.complete(PROMPTS, MAX_TOKENS) == expected_tokens
        status = server.status()
    workers = [states(process) for process in status["processes"] if process["role"] == "worker"]
    assert [worker["portable.sampling"] for worker in workers] == ["active"] * 2
    assert status["problems"] == []
