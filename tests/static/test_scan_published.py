"""`scan` on a published plugin. Each expectation can be read off the two distributions' source."""

import json

import pytest

from scanning import run


@pytest.fixture(scope="module")
def found():
    result = run("vllm-ascend==0.23.0", "--base", "0.23.0", "--vllm", "0.35.0", "--json")
    assert result.code == 1, result.err
    return json.loads(result.out)


def test_sites_get_their_verdicts(found):
    sites = {(s["file"].rpartition("/")[2], s["line"]): s for s in found["sites"]}
    expected = {
        ("patch_use_v2_model_runner.py", 20): ("VllmConfig.use_v2_model_runner", "missing"),
        ("patch_kv_cache_coordinator.py", 518): (".get_kv_cache_coordinator", "signature"),
        ("patch_balance_schedule.py", 745): ("scheduler.Scheduler", "signature"),
        ("patch_pp_mtp.py", 73): ("ModelConfig.verify_with_parallel_config", "body"),
        ("patch_weight_utils.py", 65): ("deepseek_v2.maybe_remap_kv_scale_name", "ok"),
        ("patch_torch_accelerator.py", 8): ("torch.accelerator.empty_cache", "not-vllm"),
        ("patch_profiling_chunk.py", 152): (".update_from_output", "unknown"),
    }
    for place, (target, verdict) in expected.items():
        assert sites[place]["target"].endswith(target)
        assert sites[place]["verdicts"] == {"0.35.0": verdict}, place
    assert sites["patch_use_v2_model_runner.py", 20]["details"]["0.35.0"]["silent_no_op"]
    assert sites["patch_async_swa_kv_lifetime.py", 189]["active"] == {"0.35.0": False}

    files = found["broken_imports"]["0.35.0"]
    assert sum(file.startswith("vllm_ascend/patch/") for file in files) == 14
    moves = {f["target"]: f["moved_to"] for f in found["findings"] if f["verdict"] == "import"}
    moved = moves["vllm.entrypoints.openai.engine.protocol.DeltaMessage"]
    assert moved.endswith(".protocol:DeltaMessage")
    assert found["warnings"] == []
