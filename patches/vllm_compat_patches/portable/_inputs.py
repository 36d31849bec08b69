"""A step's inputs from the requests' state, and the state after the step.

`idx_mapping` gives the slot in which each request of the batch keeps its state.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ._ragged import Spread, columns, lengths, load, spread, store, update


def prefill_inputs(
    input_ids: Tensor,
    next_prefill_tokens: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    all_token_ids: Tensor,
    prefill_lens: Tensor,
    num_computed_tokens: Tensor,
) -> None:
    requests = len(idx_mapping)
    computed, prefill = num_computed_tokens[idx_mapping], prefill_lens[idx_mapping]
    prefilling = computed < prefill
    tokens = spread(query_start_loc, requests, len(input_ids))
    prompt = load(all_token_ids, tokens.of(idx_mapping), tokens.of(computed) + tokens.offset)
    update(input_ids, prompt, tokens.inside & tokens.of(prefilling))

    ahead = columns(computed, len(next_prefill_tokens))[:, None]
    places = computed + lengths(query_start_loc, requests) + ahead
    following = load(all_token_ids, idx_mapping, places) * (places < prefill)
    kept = next_prefill_tokens[:, idx_mapping]
    next_prefill_tokens[:, idx_mapping] = torch.where(prefilling, following, kept)


def positions(
    pos: Tensor,
    seq_lens: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    num_computed_tokens: Tensor,
) -> None:
    requests = len(idx_mapping)
    computed = num_computed_tokens[idx_mapping]
    seq_lens[:requests] = computed + lengths(query_start_loc, requests)
    seq_lens[requests:].zero_()
    if requests:
        tokens = spread(query_start_loc, requests, len(pos))
        update(pos, tokens.of(computed) + tokens.offset, tokens.inside)


def generated_inputs(
    input_ids: Tensor,
    idx_mapping: Tensor,
    last_sampled_tokens: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    prefill_len: Tensor,
    draft_tokens: Tensor,
    cu_num_logits: Tensor,
    logits_indices: Tensor,
    num_new_sampled_tokens: int,
) -> None:
    """End each query with the last sampled token and the drafts, and say which rows need logits."""
    if not len(logits_indices):
        return
    requests = len(idx_mapping)
    count = lengths(cu_num_logits, requests)
    rows = spread(cu_num_logits, requests, len(logits_indices))
    places = rows.of(query_start_loc[1 : requests + 1] - count) + rows.offset
    logits_indices.copy_(places)

    last = last_sampled_tokens.view(-1, 1)[:, :num_new_sampled_tokens]
    endings = torch.cat([last[idx_mapping], draft_tokens[idx_mapping]], 1)
    generated = seq_lens[:requests] - prefill_len[idx_mapping]
    # The first row may still be the prompt's last token.
    is_draft = rows.offset >= num_new_sampled_tokens
    wanted = rows.inside & rows.of(generated > 0) & (is_draft | rows.of(generated >= count))
    store(input_ids, places, load(endings, rows.request, rows.offset), wanted)


def sampled_and_rejected(
    num_sampled: Tensor,
    num_rejected: Tensor,
    seq_lens: Tensor,
    cu_num_logits: Tensor,
    idx_mapping: Tensor,
    prefill_len: Tensor,
) -> None:
    requests = len(idx_mapping)
    past_prefill = seq_lens[:requests] >= prefill_len[idx_mapping]
    sampled = num_sampled[:requests].mul_(past_prefill)
    num_rejected[:requests] = (lengths(cu_num_logits, requests) - sampled) * past_prefill


def after_sampling(
    idx_mapping: Tensor,
    num_computed_tokens: Tensor,
    last_sampled_tokens: Tensor,
    output_bin_counts: Tensor | None,
    sampled_tokens: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    query_start_loc: Tensor | None,
    all_token_ids: Tensor,
    total_len: Tensor,
    draft_tokens: Tensor | None,
    draft_tokens_out: Tensor | None,
) -> None:
    """Append the sampled tokens to their requests. A negative slot marks one to pass over."""
    requests = len(idx_mapping)
    if not requests:
        return
    is_real, slots = idx_mapping >= 0, idx_mapping.long().clamp(min=0)
    slot = slots[:, None]
    if draft_tokens is not None and draft_tokens_out is not None and draft_tokens.shape[1]:
        steps = draft_tokens.shape[1]
        places = slot * steps + columns(slot, steps)
        store(draft_tokens_out, places, draft_tokens[:requests], is_real[:, None])

    sampled, count = sampled_tokens[:requests], num_sampled[:requests] * is_real
    step = columns(sampled, sampled.shape[1])
    is_sampled = step < count[:, None]
    store(last_sampled_tokens, slot, sampled, step == count[:, None] - 1)
    places, width = total_len[slot] + step, all_token_ids.shape[1]
    store(all_token_ids, slot * width + places, sampled, is_sampled & (places < width))
    total_len.index_add_(0, slots, count.to(total_len.dtype))
    if output_bin_counts is not None:
        vocab = output_bin_counts.shape[1]
        bins = (slot * vocab + sampled.clamp(0, vocab - 1)).view(-1)
        seen = is_sampled.view(-1).to(output_bin_counts.dtype)
        output_bin_counts.view(-1).index_add_(0, bins, seen)

    queried = 0 if query_start_loc is None else lengths(query_start_loc, requests)
    advance = (queried - num_rejected[:requests]) * is_real
    num_computed_tokens.index_add_(0, slots, advance.to(num_computed_tokens.dtype))


def after_forward(
    idx_mapping: Tensor, num_computed_tokens: Tensor, query_start_loc: Tensor
) -> None:
    num_computed_tokens[idx_mapping] += lengths(query_start_loc, len(idx_mapping))


def slots_of_logits(
    idx_mapping: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    cu_num_logits: Tensor,
) -> None:
    row = torch.arange(expanded_local_pos.shape[0], out=expanded_local_pos)
    request = torch.searchsorted(cu_num_logits[1 : idx_mapping.shape[0]], row, right=True)
    torch.index_select(idx_mapping, 0, request, out=expanded_idx_mapping)
    row -= cu_num_logits.index_select(0, request)


def mrope_from_counts(
    positions: Tensor,
    prefill_positions: Tensor,
    prefill_delta: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    prefill_lens: Tensor,
    num_computed_tokens: Tensor,
) -> None:
    """M-RoPE positions on vLLM 0.34, where a query starts at the tokens computed so far."""
    tokens = spread(query_start_loc, len(idx_mapping), positions.shape[1])
    slot = tokens.of(idx_mapping)
    first = num_computed_tokens[slot]
    tables = positions, prefill_positions, prefill_delta
    _mrope(*tables, tokens, slot, first + tokens.offset, first < prefill_lens[slot])


def mrope_from_positions(
    positions: Tensor,
    prefill_positions: Tensor,
    prefill_delta: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    prefill_lens: Tensor,
    input_positions: Tensor,
) -> None:
    """M-RoPE positions from vLLM 0.35, which is given the plain ones."""
    size = min(len(input_positions), positions.shape[1])
    tokens = spread(query_start_loc, len(idx_mapping), size)
    slot = tokens.of(idx_mapping)
    first = input_positions[columns(slot, size) - tokens.offset.clamp(min=0)]
    tables = positions[:, :size], prefill_positions, prefill_delta
    _mrope(*tables, tokens, slot, input_positions[:size], first < prefill_lens[slot])


def _mrope(
    positions: Tensor,
    prefill_positions: Tensor,
    prefill_delta: Tensor,
    tokens: Spread,
    slot: Tensor,
    plain: Tensor,
    prefilling: Tensor,
) -> None:
    dimensions = len(positions)
    rows = slot * dimensions + columns(slot, dimensions)[:, None]
    staged = load(prefill_positions, rows, plain)
    update(positions, torch.where(prefilling, staged, plain + prefill_delta[slot]), tokens.inside)
