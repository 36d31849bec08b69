"""Adapters for the V2 model runner, which keeps request state in slots and has a row per bonus."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._sampling import host
from .._sampling.noise import race, uniforms
from .._sampling.vocabulary import Logits, Probabilities
from ._core import Drafts, verify

#: What a token keeps of its probability when the draft took all of it. It decides only where
#: nothing at all is left over, and then the draw is from the target distribution.
_LAST_RESORT = 2.0**-80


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

    greedy = host.all_greedy(temperature, expanded_idx_mapping)
    draft = None
    if draft_logits is not None:
        # Either model's vocabulary may be padded.
        _, steps, vocab = draft_logits.shape
        target_logits = target_logits[:, :vocab]
    if draft_logits is not None and not greedy:
        scale = temperature[slot_by_position].float()
        draft = Logits(
            draft_logits.flatten(0, 1)[:, : target_logits.shape[1]],
            row * steps + expanded_local_pos.clamp(0, steps - 1),
            None if drafts_are_scaled else scale.masked_fill_(scale == 0, 1),
        )
    # A greedy batch needs only the order of the values, so it is spared the softmax.
    target = Probabilities(target_logits) if greedy else Logits(target_logits)

    # The logits of one position judge the input token of the next.
    first, count = cu_num_logits[:-1], cu_num_logits[1:] - cu_num_logits[:-1] - 1
    drafts = Drafts.from_flat(draft_sampled.roll(-1), first, count, num_speculative_steps)
    slot = idx_mapping.long().clamp(min=0)[:, None]
    noise = None
    if not greedy or synthetic_conditional_rates is not None:
        noise = uniforms(seed[slot], pos[drafts.positions])[:, :, None]

    def draw(position: Tensor, refused: Tensor) -> Tensor:
        score = partial(_residual_score, target, draft, position, refused)
        return race(score, target.vocab, seed[slot[:, 0]], pos[position[:, 0]], use_fp64)[:, None]

    sampled, accepted = verify(
        drafts,
        target,
        greedy=greedy or temperature[slot] == 0,
        draft=draft,
        noise=noise,
        rates=synthetic_conditional_rates,
        draw=draw,
    )
    return sampled, (accepted + 1).int()


def _residual_score(
    target: Probabilities,
    draft: Probabilities | None,
    position: Tensor,
    refused: Tensor,
    slab: slice,
    times: Tensor,
) -> Tensor:
    """max(target - draft, 0) over the waiting times. With no refused draft, the target's alone."""
    weights = target.within(position, slab)
    if draft is None:
        column = refused - slab.start
        inside = column.clamp(0, weights.shape[1] - 1)
        factor = torch.where(inside == column, _LAST_RESORT, 1.0)
        weights.scatter_(1, inside, weights.gather(1, inside) * factor)
    else:
        # A row without a draft reads whatever the cache holds, which need not be finite.
        taken = draft.within(position, slab).nan_to_num_(0).mul_(refused >= 0)
        weights = torch.maximum(weights - taken, weights * _LAST_RESORT)
    return torch.div(weights, times, out=times)
