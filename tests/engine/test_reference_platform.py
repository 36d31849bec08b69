"""The reference platform's own parts, without starting an engine."""

import os
import subprocess
import sys

import pytest

from vllm_compat import CompatError
from vllm_compat.testing import reference_platform_plugin
from vllm_compat.testing.engine import EngineFailed, run_engine
from vllm_compat.testing.server import serve

pytest_plugins = ["vllm_compat.testing.fixtures"]
pytestmark = pytest.mark.vllm(">=0.28")


@pytest.mark.parametrize("value", [None, "", "0"])
def test_the_plugin_is_inert_unless_asked_for(monkeypatch, value):
    monkeypatch.delenv("VCOMPAT_REFERENCE_PLATFORM", raising=False)
    if value is not None:
        monkeypatch.setenv("VCOMPAT_REFERENCE_PLATFORM", value)
    assert reference_platform_plugin() is None


def test_asking_for_the_platform_imports_nothing_heavy(reference_platform):
    code = (
        "import sys, vllm_compat.testing as t; print(t.reference_platform_plugin());"
        "print({'torch', 'vllm', 'pytest'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["vllm_compat.testing._platform.ReferencePlatform", "set()"]


@pytest.mark.parametrize("prompts", [[], "text", ["text"], [1, 2], [[]]])
def test_prompts_that_are_not_lists_of_ids_are_refused(prompts):
    with pytest.raises(CompatError, match="lists of token ids"):
        run_engine("model", prompts)


def test_an_argument_that_cannot_cross_to_the_engine_is_refused():
    with pytest.raises(CompatError, match="JSON values"):
        run_engine("model", [[1]], hf_overrides=os.getpid)


def test_an_engine_or_server_that_is_late_is_stopped(tmp_path):
    with pytest.raises(EngineFailed, match="ran out of time"):
        run_engine(tmp_path, [[1]], timeout=0)
    with pytest.raises(EngineFailed, match="ran out of time"), serve(tmp_path, timeout=0):
        pass


@pytest.mark.parametrize("window", [-1, 3])
def test_paged_attention_equals_dense_attention(window):
    import torch

    from vllm_compat.testing import _ops

    torch.manual_seed(0)
    block_size, lengths, new = 4, [7, 10], [7, 2]
    table = torch.tensor([[5, 1, 0], [2, 6, 3]], dtype=torch.int32)
    keys, values = torch.randn(2, sum(lengths) + 1, 2, 8)
    key_cache, value_cache = torch.full((2, 7, 2, block_size, 8), torch.nan)
    slots = torch.full((len(keys),), -1)  # The last token is padding.
    positions = torch.cat([torch.arange(length) for length in lengths])
    _ops.compute_slots(torch.tensor([0, 7, 17]), positions, table, slots, block_size)
    _ops.store_in_cache(keys, values, key_cache, value_cache, slots)
    assert key_cache.isfinite().sum() == keys[:-1].numel()

    query, output = torch.randn(2, sum(new), 4, 8)
    _ops.paged_attention(
        *(query, key_cache, value_cache, output, torch.tensor([0, 7, 9]), torch.tensor(lengths)),
        *(0.5, True, None, window, table, 0.0, None, None),
    )
    # Each query's request starts at `first`, and the query is token `last`.
    spans = [(0, last) for last in range(7)] + [(7, 15), (7, 16)]
    for row, (first, last) in enumerate(spans):
        seen = slice(max(first, last - window + 1) if window > 0 else first, last + 1)
        for head in range(4):
            weights = (0.5 * keys[seen, head // 2] @ query[row, head]).softmax(0)
            torch.testing.assert_close(output[row, head], weights @ values[seen, head // 2])
