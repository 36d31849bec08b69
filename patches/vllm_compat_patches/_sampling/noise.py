"""The V2 runner's random numbers, bit for bit, from integer tensor operations.

They are pure functions of a request's seed and a place in its text. torch has no arithmetic on
unsigned words, so these are signed ones that wrap.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from .vocabulary import argmax, slabs_of

_WORD = 0xFFFFFFFF
#: Where the hash starts for the upper half of a float64 draw. The lower half's starts from zero.
_UPPER_HALF = 0x9E3779B9


def race(
    score: Callable[[slice, Tensor], Tensor], vocab: int, seed: Tensor, pos: Tensor, fp64: bool
) -> Tensor:
    """Each row's token with the highest score, a slab of the vocabulary at a time.

    `score` is given the slab's tokens and an exponential waiting time for each, which it may
    overwrite. The scores ``weight / time`` draw a token in proportion to its weight.
    """
    words = _scrambled(torch.stack([seed.long(), seed.long() >> 32, pos.long()]).int())[:, :, None]
    states = [_state(words, start) for start in ((0, _UPPER_HALF) if fp64 else (0,))]
    keys = _token_keys(vocab, seed.device)
    tokens, scores = [], []
    for slab in slabs_of(seed, vocab):
        hashes = [_finished(state ^ keys[slab]) for state in states]
        scored = score(slab, _precise_times(*hashes) if fp64 else _times(*hashes))
        best = argmax(scored)[:, None]
        tokens.append(best + slab.start)
        scores.append(scored.gather(1, best))
    return torch.cat(tokens, 1).gather(1, torch.cat(scores, 1).argmax(1, keepdim=True))[:, 0]


# MurmurHash3 (x86, 32 bits) of four words: the seed's two halves, the position and the token.
# Mixing in a word starts with rotate(state ^ word), which is rotate(state) ^ rotate(word). So the
# last word's part is the same table for every row, and each row's part is one number.


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)


def _shifted(words: Tensor, by: int) -> Tensor:
    """A logical right shift; torch's own copies the sign."""
    return (words >> by).bitwise_and_(_WORD >> by)


def _rotated(words: Tensor, by: int) -> Tensor:
    return _shifted(words, 32 - by).bitwise_or_(words << by)


def _scrambled(words: Tensor) -> Tensor:
    return _rotated(_rotated(words * _signed(0xCC9E2D51), 15).mul_(0x1B873593), 13)


def _stepped(state: Tensor) -> Tensor:
    return state.mul_(5).add_(_signed(0xE6546B64))


def _state(words: Tensor, start: int) -> Tensor:
    state: Tensor | int = _signed((start << 13 | start >> 19) & _WORD)
    for word in words:
        state = _rotated(_stepped(word ^ state), 13)
    return state


@lru_cache(maxsize=8)
def _token_keys(vocab: int, device: torch.device) -> Tensor:
    return _scrambled(torch.arange(vocab, dtype=torch.int32, device=device))


def _finished(state: Tensor) -> Tensor:
    _stepped(state).bitwise_xor_(16)  # The length in bytes.
    state.bitwise_xor_(_shifted(state, 16)).mul_(_signed(0x85EBCA6B))
    state.bitwise_xor_(_shifted(state, 13)).mul_(_signed(0xC2B2AE35))
    return state.bitwise_xor_(_shifted(state, 16))


def _times(hashes: Tensor) -> Tensor:
    """-log(1 - u), where u is (hash + 0.5) / 2**32. The short times, which win, are the finest."""
    negated = hashes.float().add_(0.5).mul_(-(2.0**-32))
    negated -= negated.ceil()  # A hash that reads as negative is 2**32 too low.
    rest = negated.clamp_(min=2.0**-24 - 1) + 1
    # The logarithm, mended by what that sum rounded away. On a CPU log1p is ten times slower.
    return (rest - 1).sub_(negated).div_(rest).sub_(rest.log_())


def _precise_times(lower: Tensor, upper: Tensor) -> Tensor:
    """-log(u), where u has the top 53 bits of the two hashes."""
    bits = (upper.long() & _WORD) << 21 | _shifted(lower, 11)
    return bits.double().add_(0.5).mul_(2.0**-53).clamp_(max=1 - 2.0**-53).log_().neg_()


def uniforms(seed: Tensor, pos: Tensor) -> Tensor:
    """What Triton's ``rand(seed, pos)`` gives, kept above zero: Philox 4x32 in ten rounds."""
    seed, pos = torch.broadcast_tensors(seed.long(), pos.long())
    nothing = torch.zeros_like(pos)
    # The four counters as two pairs, so that one operation serves both halves of a round. A key
    # has stray upper bits, which the mask takes off again.
    multiplied = torch.stack([pos & _WORD, nothing], -1)
    carried = torch.stack([pos >> 32, nothing], -1)
    key = torch.stack([seed, seed >> 32], -1)
    factors, key_steps = _philox_constants(pos.device)
    for _ in range(10):
        product = (multiplied * factors).flip(-1)
        multiplied = (product >> 32).bitwise_xor_(carried).bitwise_xor_(key).bitwise_and_(_WORD)
        carried = product
        key += key_steps
    word = multiplied[..., 0]
    folded = torch.minimum(word, _WORD - word)
    return folded.clamp_(min=1).float() * 4.6566127342e-10


@lru_cache(maxsize=8)
def _philox_constants(device: torch.device) -> Tensor:
    return torch.tensor([[0xD2511F53, 0xCD9E8D57], [0x9E3779B9, 0xBB67AE85]], device=device)
