"""Distributions over a large vocabulary, handled as blocks of tokens.

One pass gives each block's maximum and mass. An argmax or a draw then chooses a block and reads
only that block again. This keeps cumulative sums short, so that float32 is enough for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

#: Tokens in a block. It must not depend on the batch, or a seeded request would.
BLOCK = 256
#: A pass works on this many slabs of the vocabulary in turn, which bounds its float32 copies.
_SLABS = 8
_LOWEST = torch.finfo(torch.float32).min


def slabs(vocab: int, count: int = _SLABS) -> Iterator[slice]:
    """At most `count` runs of whole blocks, then the short last block if there is one."""
    whole = vocab - vocab % BLOCK
    width = (vocab // (BLOCK * count) + 1) * BLOCK
    for start in range(0, whole, width):
        yield slice(start, min(start + width, whole))
    if whole < vocab:
        yield slice(whole, vocab)


def blocked(slab: Tensor) -> Tensor:
    """View [rows, tokens] as [rows, blocks, tokens in a block]."""
    width = min(BLOCK, slab.shape[1])
    return slab.unflatten(1, (slab.shape[1] // width, width))


def tokens_of(block: Tensor) -> Tensor:
    """The token ids of one block for each row. The last block's may pass the vocabulary's end."""
    return block * BLOCK + torch.arange(BLOCK, device=block.device)


class Probabilities:
    """One distribution for each position of a batch: row `index[position]` of `table`.

    Without an index, position and row are the same. The table is never written to. Wherever a
    method takes `positions`, they are a column, or have the shape of `tokens`.
    """

    def __init__(self, table: Tensor, index: Tensor | None = None) -> None:
        self.table, self.index = table, index
        self.vocab = table.shape[1]

    def at(self, positions: Tensor, tokens: Tensor) -> Tensor:
        """The float32 probabilities of `tokens`; zero for those outside the vocabulary."""
        inside = tokens.clamp(0, self.vocab - 1)
        values = self.table[self._rows(positions), inside].float()
        return self._normalise(values, positions).masked_fill_(inside != tokens, 0)

    def over(self, positions: Tensor, slab: slice) -> Tensor:
        """A new float32 tensor with the probabilities of a run of tokens."""
        values = self.table[:, slab].index_select(0, self._rows(positions[:, 0])).float()
        return self._normalise(values, positions)

    def block_mass(self, positions: Tensor) -> Tensor:
        """The probability of each block."""
        return mass_by_block(self.vocab, lambda slab: self.over(positions, slab))

    def argmax(self) -> Tensor:
        """What `table.argmax(1)` gives, ties and NaN included, at the cost of the cheaper amax."""
        block = self._block_maxima().argmax(1, keepdim=True)
        tokens = tokens_of(block).clamp_(max=self.vocab - 1)
        return block[:, 0] * BLOCK + self.table.gather(1, tokens).argmax(1)

    def _block_maxima(self) -> Tensor:
        return torch.cat([blocked(self.table[:, s]).amax(2) for s in slabs(self.vocab, 1)], 1)

    def _rows(self, positions: Tensor) -> Tensor:
        return positions if self.index is None else self.index[positions]

    def _normalise(self, values: Tensor, positions: Tensor) -> Tensor:
        return values


class Logits(Probabilities):
    """The softmax of `table / temperature`, which is never held as a whole."""

    def __init__(
        self, table: Tensor, index: Tensor | None = None, temperature: Tensor | None = None
    ) -> None:
        super().__init__(table, index)
        self.temperature = temperature
        maxima, sums = zip(*map(self._summarise, slabs(self.vocab)), strict=True)
        self._maxima = torch.cat(maxima, 1)
        self._peak = self._maxima.amax(1)
        self._mass = torch.cat(sums, 1).mul_((self._maxima - self._peak[:, None]).exp_())
        self._total = self._mass.sum(1)

    def block_mass(self, positions: Tensor) -> Tensor:
        return self._mass[positions[:, 0]] / self._total[positions]

    def _summarise(self, slab: slice) -> tuple[Tensor, Tensor]:
        """Each block's maximum, and its sum of exponentials relative to that maximum."""
        values = self.table[:, slab]
        if self.index is not None:
            values = values.index_select(0, self.index)
        if self.temperature is not None:
            values = values / self.temperature[:, None]
        values = blocked(values)
        maxima = values.amax(2).float()
        # In a block that is masked throughout, -inf minus -inf would give NaN.
        shifted = values - maxima.clamp(min=_LOWEST)[:, :, None]
        return maxima, shifted.exp_().sum(2)

    def _block_maxima(self) -> Tensor:
        return self._maxima

    def _normalise(self, values: Tensor, positions: Tensor) -> Tensor:
        if self.temperature is not None:
            values.div_(self.temperature[positions])
        return values.sub_(self._peak[positions]).exp_().div_(self._total[positions])


def mass_by_block(vocab: int, weights: Callable[[slice], Tensor]) -> Tensor:
    """Sum by block the weights that `weights` gives for each slab."""
    return torch.cat([blocked(weights(slab)).sum(2) for slab in slabs(vocab)], 1)
