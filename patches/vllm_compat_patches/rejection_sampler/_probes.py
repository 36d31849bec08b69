"""Run upstream's sampler on this device, on a batch whose answer is certain."""

from __future__ import annotations

from importlib import import_module
from inspect import signature
from types import SimpleNamespace

import torch

from .._sampling.probing import on_device
from . import V1, V2

_VOCAB = 32
# A greedy request whose second draft is wrong, and a random one whose only draft is certain.
_EXPECTED = [[3, 5], [7, 9]]


def v1() -> None:
    upstream = import_module(V1)
    ends = on_device([2, 3])
    metadata = SimpleNamespace(
        temperature=on_device([upstream.GREEDY_TEMPERATURE, 0.5], torch.float32),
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
        on_device([3, 4, 7]), [2, 1], 2, ends, None, target, on_device([[8], [9]]), metadata
    )
    _expect([[token for token in row if token >= 0] for row in sampled.tolist()])


def v2() -> None:
    sampled, count = import_module(V2).rejection_sample(
        _certain([3, 5, 8, 7, 9]),
        None,
        draft_sampled=on_device([0, 3, 4, 0, 7]),
        cu_num_logits=on_device([0, 3, 5]),
        pos=on_device([10, 11, 12, 20, 21], torch.int64),
        idx_mapping=on_device([1, 0]),
        expanded_idx_mapping=on_device([1, 1, 1, 0, 0]),
        expanded_local_pos=on_device([0, 1, 2, 0, 1]),
        temperature=on_device([0.5, 0], torch.float32),
        seed=on_device([1, 2], torch.int64),
        num_speculative_steps=2,
    )
    _expect([row[:n] for row, n in zip(sampled.tolist(), count.tolist(), strict=True)])


def _certain(tokens: list[int]) -> torch.Tensor:
    rows = [[100 * (column == token) for column in range(_VOCAB)] for token in tokens]
    return on_device(rows, torch.float32)


def _expect(sampled: list[list[int]]) -> None:
    if sampled != _EXPECTED:
        raise AssertionError(f"The rejection sampler gave {sampled}, not {_EXPECTED}.")
