"""Adapters for the V2 model runner, which keeps request state in slots and has a row per bonus."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._core import Drafts, verify
from ._vocabulary import Logits

# SplitMix64's constants, as the signed integers that torch has.
_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def sample(
    target_logits: Tensor,
    draft_sampled: Tensor,
    cu_num_logits: Tensor,
    pos: Tensor,
    idx_mapping: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    temperature: Tensor,
    seed: Tensor,
    num_speculative_steps: int,
    draft_logits: Tensor | None = None,
    draft_logits_cache: Any = None,
    synthetic_conditional_rates: Tensor | None = None,
    use_fp64: bool = False,
    *,
    drafts_are_scaled: bool,
) -> tuple[Tensor, Tensor]:
    """`rejection_sample`, which has `draft_logits` up to vLLM 0.33 and the cache from 0.34.

    Up to 0.27 the drafter stores its logits already divided by the temperature.
    """
    slot_by_position = expanded_idx_mapping.long().clamp(min=0)
    row = slot_by_position
    if draft_logits_cache is not None:
        draft_logits = draft_logits_cache.values
        if draft_logits_cache.row_mapping is not None:
            row = draft_logits_cache.row_mapping[row].long().clamp(min=0)

    draft = None
    if draft_logits is not None:
        # Either model's vocabulary may be padded.
        _, steps, vocab = draft_logits.shape
        target_logits = target_logits[:, :vocab]
        scale = temperature[slot_by_position].float()
        draft = Logits(
            draft_logits.flatten(0, 1)[:, : target_logits.shape[1]],
            row * steps + expanded_local_pos.clamp(0, steps - 1),
            None if drafts_are_scaled else scale.masked_fill_(scale == 0, 1),
        )

    # The logits of one position judge the input token of the next.
    first, count = cu_num_logits[:-1], cu_num_logits[1:] - cu_num_logits[:-1] - 1
    drafts = Drafts.from_flat(draft_sampled.roll(-1), first, count, num_speculative_steps)
    slot = idx_mapping.long().clamp(min=0)[:, None]
    sampled, accepted = verify(
        drafts,
        Logits(target_logits),
        greedy=temperature[slot] == 0,
        draft=draft,
        noise=uniforms(seed[slot], pos[drafts.positions], use_fp64),
        rates=synthetic_conditional_rates,
    )
    return sampled, (accepted + 1).int()


def uniforms(seed: Tensor, pos: Tensor, use_fp64: bool) -> Tensor:
    """Three numbers in (0, 1] for each cell, from its seed and its place in the text alone."""
    counter = pos.long()[:, :, None] * 3 + torch.arange(1, 4, device=pos.device)
    # Mixing the seed first keeps the streams of related seeds from overlapping.
    bits = _mix(_mix(seed.long())[:, :, None] + counter * _GAMMA)
    dtype, width = (torch.float64, 53) if use_fp64 else (torch.float32, 24)
    return (_shift(bits, 64 - width) + 1).to(dtype) * 2.0**-width


def _mix(bits: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        bits = (bits ^ _shift(bits, shift)) * factor
    return bits ^ _shift(bits, 31)


def _shift(bits: Tensor, by: int) -> Tensor:
    """A logical right shift; torch's own copies the sign."""
    return (bits >> by) & ((1 << (64 - by)) - 1)
