"""Speculation: n-gram proposals, a drafter's inputs, and what goes into and out of verification."""

from __future__ import annotations

import torch
from torch import Tensor

from ._ragged import columns, lengths, load, spread, store, update


def ngram_scan(
    token_ids: Tensor,
    idx_mapping: Tensor,
    total_len: Tensor,
    num_sampled: Tensor,
    scratch: Tensor,
    L: int,
    min_n: int,
    max_n: int,
) -> None:
    """Score the longest, then the latest, earlier place at which each text's ending stands.

    The score is n * (L + 1) + start + 1, or 0 without a match. Every block reports the row's best.
    """
    requests, slot = len(idx_mapping), idx_mapping[:, None]
    texts, length = token_ids[:, :L][idx_mapping], total_len[slot]
    ends = torch.arange(1, texts.shape[1] + 1, dtype=torch.int32, device=texts.device)
    # Whether the n tokens up to each end are the text's last n.
    matches = (ends < length) & (num_sampled[:requests, None] > 0)
    best = scratch.new_zeros(requests, 1)
    for n in range(1, min(max_n, texts.shape[1]) + 1):
        matches[:, : n - 1].fill_(False)
        matches[:, n - 1 :] &= texts[:, : len(ends) - n + 1] == load(token_ids, slot, length - n)
        if n >= min_n:
            end = (ends * matches).amax(1, keepdim=True).long()
            best = torch.where(end > 0, n * (L + 1) + end - n + 1, best)
    scratch[:requests] = best


def ngram_drafts(
    token_ids: Tensor,
    idx_mapping: Tensor,
    total_len: Tensor,
    num_sampled: Tensor,
    last_sampled: Tensor,
    scratch: Tensor,
    drafts: Tensor,
    L: int,
) -> None:
    """Propose what followed the match, and the last token again where the text runs out."""
    requests, slot = len(idx_mapping), idx_mapping[:, None]
    score = scratch[:requests].amax(1, keepdim=True) - 1
    places = score // (L + 1) + score % (L + 1) + columns(slot, drafts.shape[1])
    is_known = (score >= 0) & (num_sampled[:requests, None] > 0) & (places < total_len[slot])
    drafts[:requests] = torch.where(is_known, load(token_ids, slot, places), last_sampled[slot])


def draft_model_inputs(
    grid: tuple[int],
    target_input_ids: Tensor,
    target_positions: Tensor,
    last_sampled: Tensor,
    idx_mapping: Tensor,
    out_input_ids: Tensor,
    out_positions: Tensor,
    last_token_indices: Tensor,
    out_query_start_loc: Tensor,
    out_seq_lens: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    num_rejected: Tensor,
    max_model_len: int,
) -> None:
    """Each query grows by one: its accepted tokens, the token just sampled, and then zeros."""
    (requests,) = grid
    first = query_start_loc[:requests]
    accepted = lengths(query_start_loc, requests) - num_rejected[:requests]
    starts = query_start_loc[: requests + 1] + columns(first, requests + 1)
    size = min(len(target_input_ids) + requests, len(out_input_ids))
    tokens = spread(starts, requests, size)
    last = len(target_input_ids) - 1

    ids = target_input_ids[(tokens.of(first) + tokens.offset).clamp_(max=last)]
    ids *= tokens.offset < tokens.of(accepted)
    sampled = tokens.of(last_sampled.view(-1)[idx_mapping[:requests]])
    update(
        out_input_ids[:size],
        ids.where(tokens.offset != tokens.of(accepted), sampled),
        tokens.inside,
    )
    positions = tokens.of(target_positions[first.clamp(max=last)]) + tokens.offset
    update(out_positions[:size], positions.clamp_(max=max_model_len - 1), tokens.inside)

    _padded(last_token_indices, starts[:-1] + accepted)
    _padded(out_seq_lens, (seq_lens[:requests] + 1).clamp_(max=max_model_len))
    out_query_start_loc[:requests] = starts[:-1]
    out_query_start_loc[requests:] = starts[-1:]


def _padded(buffer: Tensor, values: Tensor) -> None:
    buffer[: len(values)] = values
    buffer[len(values) :].zero_()


def eagle_first_inputs(
    grid: tuple[int],
    last_token_indices: Tensor,
    draft_current_step: Tensor,
    draft_input_ids: Tensor,
    draft_positions: Tensor,
    draft_query_start_loc: Tensor,
    draft_seq_lens: Tensor,
    target_input_ids: Tensor,
    target_positions: Tensor,
    idx_mapping: Tensor,
    last_sampled: Tensor,
    next_prefill_tokens: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
) -> None:
    """The accepted tokens move one to the left, and the token that follows them fills the gap."""
    (requests,) = grid
    slots, size = idx_mapping[:requests], len(target_input_ids)
    last = lengths(query_start_loc, requests) - num_rejected[:requests] - 1
    following = torch.where(
        num_sampled[:requests] > 0,
        last_sampled.view(-1)[slots],
        next_prefill_tokens.view(-1)[slots],
    )
    tokens = spread(query_start_loc, requests, size)
    is_accepted = tokens.inside & (tokens.offset <= tokens.of(last))
    ids = target_input_ids.roll(-1).where(tokens.offset < tokens.of(last), tokens.of(following))
    update(draft_input_ids[:size], ids, is_accepted)
    update(draft_positions[:size], target_positions[:size], is_accepted)

    _padded(last_token_indices, query_start_loc[:requests] + last)
    _padded(draft_seq_lens, seq_lens[:requests])
    draft_query_start_loc[:requests] = query_start_loc[:requests]
    draft_query_start_loc[requests:] = query_start_loc[requests : requests + 1]
    draft_current_step.zero_()


def eagle_second_inputs(
    grid: tuple[int],
    draft_tokens: Tensor,
    target_seq_lens: Tensor,
    num_rejected: Tensor,
    input_ids: Tensor,
    positions: Tensor,
    sample_src_positions: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    max_model_len: int,
    advance_draft_positions: bool,
) -> None:
    """From here on each request has a query of one token."""
    requests = grid[0] - 1
    input_ids[:requests] = draft_tokens[:requests].reshape(requests, -1)[:, 0]
    sample_src_positions[:requests] += 1
    _padded(seq_lens, target_seq_lens[:requests] - num_rejected[:requests])
    if advance_draft_positions:
        positions[:requests].add_(1).clamp_(max=max_model_len - 1)
        seq_lens[:requests].add_(1).clamp_(max=max_model_len)
    query_start_loc.copy_(columns(query_start_loc, len(query_start_loc)).clamp_(max=requests))


def eagle_next_inputs(
    grid: tuple[int],
    output_draft_tokens: Tensor,
    next_input_hidden_states: Tensor,
    input_ids: Tensor,
    positions: Tensor,
    sample_src_positions: Tensor,
    seq_lens: Tensor,
    draft_tokens: Tensor,
    current_draft_step: Tensor,
    hidden_states: Tensor,
    max_model_len: Tensor,
    num_speculative_steps: int,
    advance_draft_positions: bool,
) -> None:
    """Record a step's drafts, and make them the next step's inputs unless it was the last."""
    (requests,) = grid
    tokens, step = draft_tokens[:requests], current_draft_step.view(1).long()
    output_draft_tokens[:requests].scatter_(1, step.expand(requests, 1), tokens[:, None].long())
    goes_on = step < num_speculative_steps - 1
    sample_src_positions[:requests] += goes_on
    update(input_ids[:requests], tokens, goes_on)
    hidden = next_input_hidden_states[:requests, : hidden_states.shape[1]]
    update(hidden, hidden_states[:requests], goes_on)
    if advance_draft_positions:
        for buffer, limit in ((positions, max_model_len - 1), (seq_lens, max_model_len)):
            update(buffer[:requests], (buffer[:requests] + 1).minimum(limit), goes_on)


def drafts_to_verify(
    draft_sampled: Tensor,
    pos: Tensor,
    input_ids: Tensor,
    positions: Tensor,
    logits_indices: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    prefill_len: Tensor,
) -> None:
    """The input and position of each row. A step that starts in the prompt has no real drafts."""
    pos.copy_(positions[logits_indices])
    in_prompt = pos - expanded_local_pos < prefill_len[expanded_idx_mapping]
    draft_sampled.copy_(input_ids[logits_indices])
    draft_sampled.masked_fill_(in_prompt & (expanded_local_pos > 0), -1)


def flatten_sampled(
    flat_sampled: Tensor, sampled: Tensor, num_sampled: Tensor, cu_num_logits: Tensor
) -> None:
    step = columns(sampled, sampled.shape[1])
    places = cu_num_logits[: len(sampled), None] + step
    store(flat_sampled, places, sampled, step < num_sampled[:, None])
