"""Run upstream's sampler on this device, on a batch whose answer is certain."""

from __future__ import annotations

from importlib import import_module
from inspect import signature
from types import SimpleNamespace
from typing import Any

import torch
from vllm.platforms import current_platform

from vllm_compat import CannotRun

from . import V1, V2

_VOCAB = 32
# A greedy request whose second draft is wrong, and a random one whose only draft is certain.
_EXPECTED = [[3, 5], [7, 9]]


def v1() -> None:
    upstream = import_module(V1)
    ends = _tensor([2, 3])
    metadata = SimpleNamespace(
        temperature=_tensor([upstream.GREEDY_TEMPERATURE, 0.5], torch.float32),
        all_greedy=False,
        all_random=False,
        top_k=None,
        top_p=None,
        generators={},
    )
    target = _certain([3, 5, 7])
    if hasattr(upstream, "compute_probs"):
        target = upstream.compute_probs(target, ends, metadata)
    else:
        target = upstream.apply_sampling_constraints(target, ends, metadata)
        if "target_probs" in signature(upstream.rejection_sample).parameters:
            target = target.softmax(1)
    sampled = upstream.rejection_sample(
        _tensor([3, 4, 7]), [2, 1], 2, ends, None, target, _tensor([[8], [9]]), metadata
    )
    _expect([[token for token in row if token >= 0] for row in sampled.tolist()])


def v2() -> None:
    sampled, count = import_module(V2).rejection_sample(
        _certain([3, 5, 8, 7, 9]),
        None,
        draft_sampled=_tensor([0, 3, 4, 0, 7]),
        cu_num_logits=_tensor([0, 3, 5]),
        pos=_tensor([10, 11, 12, 20, 21], torch.int64),
        idx_mapping=_tensor([1, 0]),
        expanded_idx_mapping=_tensor([1, 1, 1, 0, 0]),
        expanded_local_pos=_tensor([0, 1, 2, 0, 1]),
        temperature=_tensor([0.5, 0], torch.float32),
        seed=_tensor([1, 2], torch.int64),
        num_speculative_steps=2,
    )
    _expect([row[:n] for row, n in zip(sampled.tolist(), count.tolist(), strict=True)])


def _tensor(values: Any, dtype: torch.dtype = torch.int32) -> torch.Tensor:
    # With no accelerator the stock wheel finds no platform, and tensors live on the CPU.
    device = current_platform.device_type or "cpu"
    try:
        return torch.tensor(values, dtype=dtype, device=device)
    except (RuntimeError, AssertionError) as error:
        raise CannotRun(f"no tensor can be made on the device '{device}': {error}") from error


def _certain(tokens: list[int]) -> torch.Tensor:
    rows = [[100 * (column == token) for column in range(_VOCAB)] for token in tokens]
    return _tensor(rows, torch.float32)


def _expect(sampled: list[list[int]]) -> None:
    if sampled != _EXPECTED:
        raise AssertionError(f"The rejection sampler gave {sampled}, not {_EXPECTED}.")
