"""Top-k and top-p without sorting the vocabulary.

Like vLLM's kernel, and unlike its PyTorch fallback, this keeps no more tokens than it must: of
those that tie at the cut, the lowest ids stay. Half-precision logits tie there all the time.
"""

from __future__ import annotations

import torch
from torch import Tensor, inf

from .._sampling import host
from ._ragged import columns

#: A probability has 30 bits that can be set, and they order as its value does. They are searched
#: this many at a time.
_DIGIT = 10


def top_k_top_p(
    logits: Tensor, k: Tensor | None, p: Tensor | None, has_topp_only_rows: bool = True
) -> Tensor:
    if not len(logits):
        return logits
    if k is not None:
        _top_k(logits, k, None if has_topp_only_rows else p)
    if p is not None and (k is None or has_topp_only_rows):
        _top_p(logits, p[:, None].float())
    return logits


def _top_k(logits: Tensor, k: Tensor, p: Tensor | None) -> None:
    """Also applies `p` to the rows that have a k, where it needs only the best values."""
    vocab, known = logits.shape[1], host.noted(k)
    width = vocab if known is None else int(known[known < vocab].max(initial=1))
    best = logits.topk(width).values
    column = columns(best, width)
    kept = k.long()[:, None].clamp(1, width)
    if p is not None:
        shares = best.float().masked_fill(column >= kept, -inf).softmax(1)
        needed = (shares.cumsum(1) < p[:, None]).sum(1, keepdim=True) + 1
        kept = torch.where(p[:, None] < 1, needed.minimum(kept), kept)
    lowest = best.gather(1, kept - 1).masked_fill_(k[:, None] >= vocab, -inf)
    _cut(logits, logits, lowest, kept - (best > lowest).sum(1, keepdim=True))


def _top_p(logits: Tensor, p: Tensor) -> None:
    """Find the lowest probability that stays, digit by digit, from histograms of the mass."""
    shares = logits.softmax(1, dtype=torch.float32)
    bits, bins = shares.view(torch.int32), 2**_DIGIT
    # The bits found so far, and the mass that is still to be kept among tokens that have them.
    found, wanted = torch.zeros_like(p, dtype=torch.int32), p
    place = torch.empty_like(bits, dtype=torch.int64)
    for shift in (2 * _DIGIT, _DIGIT, 0):
        # The highest digit goes to bin 1. Bin 0 and the last one take the tokens outside.
        top = (found + 1) << _DIGIT
        place.copy_((bits >> shift).neg_().add_(top).clamp_(0, bins + 1))
        mass = shares.new_zeros(len(p), bins + 2).scatter_add_(1, place, shares)
        mass[:, 0].zero_()
        mass = mass[:, :bins].cumsum(1)
        whole_bins = (mass < wanted).sum(1, keepdim=True).clamp_(min=1)
        wanted = wanted - mass.gather(1, whole_bins - 1)
        found = top - whole_bins.int()
    lowest = found.view(torch.float32)
    ties = (wanted / lowest).ceil_().clamp_(min=1)
    _cut(logits, shares, lowest.masked_fill(p >= 1, -inf), ties)


def _cut(logits: Tensor, scores: Tensor, lowest: Tensor, ties: Tensor) -> None:
    """Keep the tokens that score above `lowest`, and the first `ties` that equal it."""
    is_tie = scores == lowest
    is_late = is_tie.cumsum(1, dtype=torch.int32) > ties
    logits.masked_fill_((scores < lowest) | (is_tie & is_late), -inf)
