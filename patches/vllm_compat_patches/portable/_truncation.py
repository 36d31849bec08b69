"""Top-k and top-p without sorting the vocabulary.

Like vLLM's kernel, and unlike its PyTorch fallback, this keeps no more tokens than it must: of
those that tie at the cut, the lowest ids stay. Half-precision logits tie there all the time.
"""

from __future__ import annotations

import torch
from torch import Tensor, inf

from .._sampling import host
from .._sampling.vocabulary import slabs_of
from ._logits import keep_only
from ._ragged import columns

#: A probability has 30 bits that can be set, and they order as its value does. They are searched
#: this many at a time.
_DIGIT = 10
_HIGHEST = 2**_DIGIT - 1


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
    # The digits found so far, and the mass that is still to be kept among tokens that have them.
    found, wanted = torch.zeros_like(p, dtype=torch.int32), p
    for shift in (2 * _DIGIT, _DIGIT, 0):
        # The mass of the highest digits, from none of them to all but one.
        above = _histogram(shares, found, shift).flip(1).cumsum(1)
        above = torch.nn.functional.pad(above[:, :-1], (1, 0))
        passed = (above[:, 1:] < wanted).sum(1, keepdim=True)
        wanted = wanted - above.gather(1, passed)
        found = (found << _DIGIT) + (_HIGHEST - passed.int())
    lowest = found.view(torch.float32)
    ties = (wanted / lowest).ceil_().clamp_(min=1)
    _cut(logits, shares, lowest.masked_fill(p >= 1, -inf), ties)


def _histogram(shares: Tensor, found: Tensor, shift: int) -> Tensor:
    """The mass by the digit at `shift`, of the probabilities that start with the digits found."""
    mass = shares.new_zeros(len(shares), _HIGHEST + 1)
    for slab in slabs_of(shares, shares.shape[1]):
        part = shares[:, slab]
        bits = part.view(torch.int32) >> shift
        if shift < 2 * _DIGIT:
            part = torch.eq(bits >> _DIGIT, found, out=torch.empty_like(part)).mul_(part)
        mass.scatter_add_(1, bits.bitwise_and_(_HIGHEST).long(), part)
    return mass


def _cut(logits: Tensor, scores: Tensor, lowest: Tensor, ties: Tensor) -> None:
    """Keep the tokens that score above `lowest`, and the first `ties` that equal it."""
    ties = ties.clamp(max=logits.shape[1]).int()
    for slab in slabs_of(logits, logits.shape[1]):
        part = scores[:, slab]
        is_tie = torch.eq(part, lowest, out=torch.empty_like(part, dtype=torch.int32))
        rank = is_tie.cumsum(1, dtype=torch.int32)
        ties, allowed = ties - rank[:, -1:], ties
        is_kept = torch.gt(part, lowest, out=torch.empty_like(part))
        keep_only(logits[:, slab], is_kept.add_(rank.le_(allowed).mul_(is_tie)))
