"""What a request's settings do to its logits, in place.

A row of logits belongs to the request in the slot `expanded_idx_mapping[row]`.
"""

from __future__ import annotations

from functools import lru_cache

import torch
from torch import Tensor, inf

from .._sampling import host
from .._sampling.vocabulary import slabs_of
from ._ragged import columns


def temperature(logits: Tensor, expanded_idx_mapping: Tensor, temperature: Tensor) -> None:
    divisor = temperature[expanded_idx_mapping].float()
    logits.div_(divisor.masked_fill_(divisor == 0, 1)[:, None])


def min_p(logits: Tensor, expanded_idx_mapping: Tensor, min_p: Tensor) -> None:
    floor = logits.amax(1).float() + min_p[expanded_idx_mapping].float().log()
    for slab in slabs_of(logits, logits.shape[1]):
        part = logits[:, slab]
        keep_only(part, torch.ge(part, floor[:, None], out=torch.empty_like(part)))


def keep_only(logits: Tensor, ones: Tensor) -> None:
    """Ban the tokens that have a zero, and use up `ones`. A CPU is slower with boolean masks."""
    logits.clamp_(max=ones.sub_(0.5).mul_(inf).to(logits.dtype))


def bias(
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    num_allowed_token_ids: Tensor,
    allowed_token_ids: Tensor,
    num_logit_bias: Tensor,
    bias_token_ids: Tensor,
    bias: Tensor,
    pos: Tensor,
    min_lens: Tensor,
    num_stop_token_ids: Tensor,
    restore_when_all_masked: Tensor,
    stop_token_ids: Tensor,
    check_all_masked_rows: bool,
) -> None:
    """Allowed tokens, then the logit bias, then no stop token before the minimum length."""
    slots = expanded_idx_mapping
    if allowed := _listed(logits, slots, allowed_token_ids, num_allowed_token_ids):
        tokens, is_listed = allowed
        saved = logits.gather(1, tokens)
        if all(host.in_batch(num_allowed_token_ids, slots) or [0]):
            logits.fill_(-inf)
        else:
            logits.masked_fill_(is_listed[:, :1], -inf)
        logits.scatter_(1, tokens, saved)
    if biased := _listed(logits, slots, bias_token_ids, num_logit_bias):
        tokens, is_listed = biased
        amounts = bias[:, : tokens.shape[1]].index_select(0, slots).where(is_listed, 0)
        logits.scatter_add_(1, tokens, amounts.to(logits.dtype))
    if stops := _listed(logits, slots, stop_token_ids, num_stop_token_ids):
        tokens, is_listed = stops
        saved = logits.gather(1, tokens)
        too_early = is_listed[:, :1] & (pos + 1 < min_lens[slots])[:, None]
        without = saved.masked_fill(too_early, -inf)
        logits.scatter_(1, tokens, without)
        if check_all_masked_rows:
            # A grammar may leave nothing but a stop token.
            is_stuck = (restore_when_all_masked[slots] != 0) & (logits.amax(1) == -inf)
            logits.scatter_(1, tokens, saved.where(is_stuck[:, None] & saved.isfinite(), without))


def _listed(
    logits: Tensor, slots: Tensor, table: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor] | None:
    """Each row's list of tokens, padded with its first, and which of them are not padding."""
    width = max(host.in_batch(counts, slots) or [table.shape[1]])
    if not width:
        return None
    tokens = table[:, :width].index_select(0, slots).long().clamp_(0, logits.shape[1] - 1)
    is_listed = columns(table, width) < counts.index_select(0, slots)[:, None]
    return tokens.where(is_listed, tokens[:, :1]), is_listed


def grammar(
    logits: Tensor, logits_indices: Tensor, cu_num_logits: Tensor, bitmask: Tensor, mask_stride: int
) -> None:
    """Each request has `mask_stride` masks, of which those past its last row are unused."""
    request, step = logits_indices // mask_stride, logits_indices % mask_stride
    rows = cu_num_logits[request] + step
    is_used = rows < cu_num_logits[request + 1]
    masks = unpack(bitmask.where(is_used[:, None], -1), -inf, 0, logits.dtype)
    logits.index_add_(0, rows * is_used, masks[:, : logits.shape[1]])


def unpack(words: Tensor, clear: float, set_: float, dtype: torch.dtype) -> Tensor:
    """One of two values for each bit of rows of int32, the lowest bit first."""
    by_byte = _by_byte(clear, set_, dtype, words.device)
    return by_byte.index_select(0, words.view(torch.uint8).view(-1).int()).view(len(words), -1)


@lru_cache(maxsize=16)
def _by_byte(clear: float, set_: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    bits = torch.arange(256, device=device)[:, None] >> torch.arange(8, device=device) & 1
    return torch.where(bits == 1, set_, clear).to(dtype)
