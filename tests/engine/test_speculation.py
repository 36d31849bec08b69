"""Speculative decoding in a real engine, patched by nothing but vLLM's plugin loading."""

import pytest

from engine_case import MAX_TOKENS, PROMPTS, states
from vllm_compat.testing.engine import EngineFailed, run_engine

pytest_plugins = ["vllm_compat.testing.fixtures"]
pytestmark = pytest.mark.vllm(">=0.28")

NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}
OURS = "vllm_compat_patches.rejection_sampler"
V1 = "vllm.v1.sample.rejection_sampler"
V2 = "vllm.v1.worker.gpu.spec_decode"


def speculate(model, **options):
    return run_engine(model, PROMPTS, max_tokens=MAX_TOKENS, speculative_config=NGRAM, **options)


@pytest.fixture(scope="module")
def run(tiny_model):
    return speculate(tiny_model, watch=[OURS, V1, V2])


def test_greedy_tokens_equal_transformers(run, expected_tokens):
    assert 0 < run.accepted < run.drafted
    assert run.tokens == expected_tokens


@pytest.mark.parametrize(
    ("patch", "upstream"),
    [
        pytest.param("rejection-sampler.v1", V1, marks=pytest.mark.vllm("<0.34")),
        pytest.param("rejection-sampler.v2", V2, marks=pytest.mark.vllm(">=0.34")),
    ],
)
def test_our_sampler_ran_in_the_worker_in_place_of_upstreams(run, patch, upstream):
    (worker,), (calls,) = run.workers, run.calls
    assert states(worker)[patch] == "active"
    assert calls[f"{OURS}._core:verify"] > 0
    upstreams = [name for name in calls if name.startswith(upstream)]
    assert upstreams, "the watch should have seen the sampler's callers"
    assert not [name for name in upstreams if name.endswith(":rejection_sample")]


def test_the_worker_is_a_process_of_its_own_and_status_agrees_with_it(run):
    (worker,) = run.workers
    processes = {process["pid"]: process for process in run.status["processes"]}
    assert sorted(p["role"] for p in processes.values()) == ["driver", "engine core", "worker"]
    assert run.status["problems"] == []
    assert processes[worker["pid"]]["role"] == "worker"
    assert processes[worker["pid"]]["digest"] == worker["digest"]


@pytest.mark.vllm("<0.34")
def test_without_patches_or_triton_the_engine_dies_in_upstreams_sampler(tiny_model):
    with pytest.raises(EngineFailed) as failure:
        speculate(tiny_model, env={"VCOMPAT_DISABLE": "all"})
    assert not failure.value.timed_out
    assert "has no attribute 'rejection_greedy_sample_kernel_impl'" in failure.value.log
