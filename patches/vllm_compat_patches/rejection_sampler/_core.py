"""Speculative rejection sampling (Leviathan et al., arXiv:2211.17192) in plain tensor operations.

Shapes never depend on values, and no value is read on the host.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .._sampling.vocabulary import BLOCK, Probabilities, sum_by_block, tokens_of

PADDING = -1


@dataclass(frozen=True)
class Drafts:
    """A ragged batch as a grid of [requests, steps + 1]. A request's row ends with its bonus."""

    #: The draft token of each cell, and PADDING from the request's bonus cell on.
    tokens: Tensor
    #: The position whose distribution judges each cell.
    positions: Tensor
    #: The number of drafts of each request, as a column.
    count: Tensor

    @classmethod
    def from_flat(cls, tokens: Tensor, first: Tensor, count: Tensor, steps: int) -> Drafts:
        """Request r has `count[r]` drafts from position `first[r]` on; `tokens` is by position."""
        step = torch.arange(steps + 1, device=tokens.device)
        positions = (first[:, None] + step).clamp_(max=tokens.shape[0] - 1)
        grid = tokens[positions].long().masked_fill_(step >= count[:, None], PADDING)
        return cls(grid, positions, count[:, None])


def verify(
    drafts: Drafts,
    target: Probabilities,
    *,
    greedy: Tensor | bool,
    draft: Probabilities | None = None,
    noise: Tensor | None = None,
    rates: Tensor | None = None,
    bonus: Tensor | None = None,
    draw: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the int64 tokens, padded to the grid, and the number of drafts each request accepted.

    Args:
        greedy: Which requests are greedy, as a column, or one answer for the whole batch.
        draft: What the drafts were drawn from. None means that they were certain.
        noise: Three uniform numbers in (0, 1] for each cell: one to accept it, and two to choose
            a block and a token if the request ends there. Greedy needs them only for `rates`.
        rates: Accept step i with probability `rates[i]` whatever the token (synthetic mode).
        bonus: A column of tokens to follow a full acceptance. By default they are drawn here.
        draw: Another way to choose the token that a random request ends with, given columns of
            positions and refused drafts. `noise` then needs only its first number.
    """
    best = None if greedy is False else target.argmax()[drafts.positions]
    agreed = _agreement(drafts, target, draft, greedy, best, noise, rates)
    agreed &= (drafts.tokens >= 0) & (drafts.tokens < target.vocab)
    # The last cell is always padding, so every row has a first refusal.
    accepted = _first(~agreed)

    last = None if best is None else best.gather(1, accepted)
    if greedy is not True:
        position, refused = drafts.positions.gather(1, accepted), drafts.tokens.gather(1, accepted)
        if draw is not None:
            drawn = draw(position, refused)
        else:
            assert noise is not None
            uniform = noise[:, :, 1:].gather(1, accepted[:, :, None].expand(-1, 1, 2))[:, 0]
            drawn = _recover(target, draft, position, refused, uniform)
        last = drawn if last is None else torch.where(greedy, last, drawn)
    assert last is not None
    if bonus is not None:
        last = torch.where(accepted == drafts.count, bonus.long(), last)

    step = torch.arange(drafts.tokens.shape[1], device=last.device)
    tokens = torch.where(step < accepted, drafts.tokens, last)
    return tokens.masked_fill_(step > accepted, PADDING), accepted[:, 0]


def _agreement(
    drafts: Drafts,
    target: Probabilities,
    draft: Probabilities | None,
    greedy: Tensor | bool,
    best: Tensor | None,
    noise: Tensor | None,
    rates: Tensor | None,
) -> Tensor:
    """Whether each cell would be accepted if those before it were."""
    if greedy is True and rates is None:
        return drafts.tokens == best
    assert noise is not None
    if rates is not None:
        step = torch.arange(drafts.tokens.shape[1], device=rates.device)
        return noise[:, :, 0] <= rates[step.clamp_(max=rates.shape[0] - 1)]
    ratio = target.at(drafts.positions, drafts.tokens)
    if draft is not None:
        proposed = draft.at(drafts.positions, drafts.tokens)
        ratio = (ratio / proposed).masked_fill_(proposed <= 0, 0)
    agreed = noise[:, :, 0] <= ratio
    return agreed if best is None else torch.where(greedy, drafts.tokens == best, agreed)


def _recover(
    target: Probabilities,
    draft: Probabilities | None,
    position: Tensor,
    refused: Tensor,
    uniform: Tensor,
) -> Tensor:
    """Draw a token for each request from max(target - draft, 0) at the position where it ended.

    The draw is from the target itself where no real draft was refused, or nothing is left over.
    """
    no_draft = (refused < 0) | (refused >= target.vocab)

    def weights(block: Tensor) -> tuple[Tensor, Tensor]:
        tokens = tokens_of(block)
        plain = target.at(position, tokens)
        if draft is None:
            return plain.masked_fill(tokens == refused, 0), plain
        return (plain - draft.at(position, tokens)).clamp_(min=0), plain

    plain = target.block_mass(position)
    if draft is None:
        # Only one block changes. It is summed afresh, because subtracting a token that holds
        # nearly all the mass would leave rounding error in place of the rest.
        holder = refused.clamp(0, target.vocab - 1) // BLOCK
        residual = plain.scatter(1, holder, weights(holder)[0].sum(1, keepdim=True))
    else:
        pairs = zip(target.slabs(position), draft.slabs(position), strict=True)
        residual = sum_by_block(p.sub_(q).clamp_(min=0) for p, q in pairs)
    block = _choose(residual, plain, no_draft, uniform[:, :1])
    return block * BLOCK + _choose(*weights(block), no_draft, uniform[:, 1:])


def _choose(residual: Tensor, plain: Tensor, use_plain: Tensor, uniform: Tensor) -> Tensor:
    """Invert the cumulative sum of each row of `residual`, or of `plain` if that row is empty."""
    usable = (residual.sum(1, keepdim=True) > 0) & ~use_plain
    weights = torch.where(usable, residual, plain)
    # A parallel scan can round upwards across a zero, so zeros are ruled out explicitly.
    possible = weights > 0
    cumulative = weights.cumsum(1, dtype=uniform.dtype).masked_fill_(~possible, 0)
    return _first(possible & (cumulative >= uniform * cumulative.amax(1, keepdim=True)))


def _first(flags: Tensor) -> Tensor:
    """The index of each row's first true value, or 0, as a column."""
    return flags.float().argmax(1, keepdim=True)
