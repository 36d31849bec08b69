"""Choosing each row's token, and reporting on the choice."""

from __future__ import annotations

import math

import torch
from torch import Tensor, inf

from .._sampling import host
from .._sampling.noise import race
from .._sampling.vocabulary import argmax, slabs_of
from ._ragged import columns, load, spread, update

#: Added to a drafter's positions, so that its noise is not the target's.
_DRAFT_SALT = 2**30
_LOG2_E = math.log2(math.e)


def gumbel(
    local_argmax: Tensor,
    local_max: Tensor,
    logits_cache: Tensor | None,
    logits_cache_col: Tensor | None,
    logits_cache_source: Tensor | None,
    logits_cache_row_mapping: Tensor | None,
    logits: Tensor,
    bias: Tensor | None,
    expanded_idx_mapping: Tensor,
    seeds: Tensor,
    pos: Tensor,
    temp: Tensor,
    is_drafting: bool,
    apply_temperature: bool,
    use_fp64: bool,
) -> None:
    """Upstream finds a winner in each block of the vocabulary. Here all report the row's winner."""
    if not len(logits):
        return
    slots = expanded_idx_mapping[: len(logits)]
    if bias is not None:
        logits = logits + bias
    seed = seeds[slots]
    if logits_cache is not None:
        assert logits_cache_col is not None
        source = logits if logits_cache_source is None else logits_cache_source
        step = logits_cache_col.long().view(-1)[: len(logits)]
        _cache(logits_cache, source, slots, logits_cache_row_mapping, step)
        seed = seed ^ (step << 32)

    if host.all_greedy(temp, expanded_idx_mapping):
        tokens = argmax(logits)
    else:
        temperature = (temp[slots].float() * (slots >= 0))[:, None]
        is_random = temperature != 0
        noise_weight, divisor = -is_random.float(), temperature.where(is_random, 1)

        def score(slab: slice, times: Tensor) -> Tensor:
            scaled = logits[:, slab] / divisor if apply_temperature else logits[:, slab]
            return torch.addcmul(scaled, times.log_(), noise_weight, out=times)

        places = pos[: len(logits)] + _DRAFT_SALT * is_drafting
        tokens = race(score, logits.shape[1], seed, places, use_fp64)
    local_argmax.copy_(tokens[:, None])
    local_max.zero_()


def _cache(
    cache: Tensor, logits: Tensor, slots: Tensor, row_mapping: Tensor | None, step: Tensor
) -> None:
    """Keep a drafter's logits for the rejection sampler. A request without a row is passed over."""
    rows = slots if row_mapping is None else row_mapping[slots].where(slots >= 0, -1)
    has_row = rows >= 0
    # Those repeat the first real write. With no real one, all write back what is there.
    source = columns(rows, len(rows)).where(has_row, has_row.int().argmax(0, keepdim=True))
    place = rows[source].clamp(min=0), step.expand(len(rows))[source]
    cache = cache[:, :, : logits.shape[1]]
    cache[place] = logits[source].where(has_row[source][:, None], cache[place[0][:1], place[1][:1]])


def best_of_blocks(local_argmax: Tensor, local_max: Tensor, sampled: Tensor) -> None:
    sampled.copy_(local_argmax.gather(1, local_max.argmax(1, keepdim=True))[:, 0])


def greedy_argmax(logits: Tensor) -> Tensor:
    """A drafter's choice, which a NaN never is."""
    rows = logits.nan_to_num(-inf, inf, -inf).reshape(-1, logits.shape[-1])
    return argmax(rows).view(logits.shape[:-1])


def token_logprobs(output: Tensor, logits: Tensor, topk_ids: Tensor) -> None:
    peak = logits.amax(1, keepdim=True).float()
    slabs = slabs_of(logits, logits.shape[1])
    # Powers of two, because on a CPU exp is five times slower on the -inf that top-k leaves.
    sums = [(logits[:, slab] - peak).mul_(_LOG2_E).exp2_().sum(1) for slab in slabs]
    chosen = logits.gather(1, topk_ids.clamp(0, logits.shape[1] - 1))
    output.copy_(chosen - peak - torch.stack(sums, 1).sum(1, keepdim=True).log_())


def ranks(output: Tensor, logits: Tensor, token_ids: Tensor) -> None:
    chosen = logits.gather(1, token_ids.long().clamp(0, logits.shape[1] - 1).view(-1, 1))
    output.zero_()
    for slab in slabs_of(logits, logits.shape[1]):
        # A sum of floats, which is exact here and needs no wider copy as one of booleans does.
        part = logits[:, slab]
        at_least = torch.ge(part, chosen, out=torch.empty_like(part, dtype=torch.float32))
        output += at_least.sum(1).long()


def logprob_tokens(
    out_token_ids: Tensor,
    out_valid_mask: Tensor,
    sampled_token_ids: Tensor,
    topk_indices: Tensor,
    expanded_idx_mapping: Tensor,
    num_per_req_token_ids: Tensor,
    per_req_token_ids: Tensor,
    num_topk: int,
) -> None:
    """The sampled token, then those that the request asked for, or else the best ones."""
    slot = expanded_idx_mapping[:, None]
    column, count = columns(slot, out_token_ids.shape[1] - 1), num_per_req_token_ids[slot]
    tokens = load(per_req_token_ids, slot, column)
    if num_topk:
        tokens = tokens.where(count > 0, topk_indices[:, column.clamp(max=num_topk - 1)])
    is_valid = column < count.where(count > 0, num_topk)
    out_token_ids[:, 0] = sampled_token_ids
    out_valid_mask[:, 0].fill_(True)
    update(out_token_ids[:, 1:], tokens, is_valid)
    out_valid_mask[:, 1:] |= is_valid


def next_prompt_tokens(
    prompt_logprobs_token_ids: Tensor,
    query_start_loc: Tensor,
    idx_mapping: Tensor,
    num_computed_tokens: Tensor,
    all_token_ids: Tensor,
) -> None:
    tokens = spread(query_start_loc, len(idx_mapping), len(prompt_logprobs_token_ids))
    slot = tokens.of(idx_mapping)
    following = load(all_token_ids, slot, num_computed_tokens[slot] + 1 + tokens.offset)
    prompt_logprobs_token_ids.copy_(following)


def count_nans(logits: Tensor, num_nans: Tensor) -> None:
    num_nans.copy_(logits.isnan().sum(1, dtype=torch.int32))
