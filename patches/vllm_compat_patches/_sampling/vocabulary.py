"""Distributions over a large vocabulary, handled as blocks of tokens.

One pass gives each block's maximum and mass. An argmax or a draw then chooses a block and reads
only that block again. This keeps cumulative sums short, so that float32 is enough for them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

#: Tokens in a block. It must not depend on the batch, or a seeded request would.
BLOCK = 256
#: A pass takes the vocabulary in this many slabs, which bounds its float32 workspace.
_SLABS = 8
#: The elements of a slab where there are many passes over each. On a CPU it is to stay in the
#: core's cache. Elsewhere each operation is a launch, and slabs only bound the memory.
_CPU_SLAB, _DEVICE_SLAB = 2**17, 2**24
_MOST_SLABS = 64
_LOWEST = torch.finfo(torch.float32).min


class Probabilities:
    """One distribution for each position of a batch: row `index[position]` of `table`.

    Without an index, position and row are the same. The table is never written to. Wherever a
    method takes `positions`, they are a column, or have the shape of `tokens`.
    """

    def __init__(self, table: Tensor, index: Tensor | None = None) -> None:
        self._table, self._index = table.detach(), index
        self._size: int = (table if index is None else index).shape[0]
        self.vocab: int = table.shape[1]

    def at(self, positions: Tensor, tokens: Tensor) -> Tensor:
        """The float32 probabilities of `tokens`; zero for those outside the vocabulary."""
        inside = tokens.clamp(0, self.vocab - 1)
        values = self._table[self._rows(positions), inside].float()
        return self._normaliser(positions)(values).masked_fill_(inside != tokens, 0)

    def slabs(self, positions: Tensor) -> Iterator[Tensor]:
        """All probabilities, a slab at a time. Each may be changed, and the next overwrites it."""
        normalise = self._normaliser(positions)
        for values, _ in self._load(self._rows(positions[:, 0])):
            yield normalise(values)

    def within(self, positions: Tensor, slab: slice) -> Tensor:
        """The float32 probabilities of a run of tokens, which the caller may change."""
        values = self._table[:, slab].index_select(0, self._rows(positions[:, 0]))
        return self._normaliser(positions)(values.float())

    def block_mass(self, positions: Tensor) -> Tensor:
        """The probability of each block."""
        return sum_by_block(self.slabs(positions))

    def argmax(self) -> Tensor:
        return argmax(self._table)

    def _rows(self, positions: Tensor) -> Tensor:
        return positions if self._index is None else self._index[positions]

    def _normaliser(self, positions: Tensor) -> Callable[[Tensor], Tensor]:
        """A function that turns the table's values at these positions to probabilities in place."""
        return lambda values: values

    def _load(self, rows: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Each slab in float32, and a workspace of its shape.

        The slab is the workspace itself, except that all rows of a float32 table are read in
        place. One workspace serves the whole pass: on a CPU, fresh pages cost more than the sums.
        """
        table = self._table
        height = self._size if rows is None else rows.shape[0]
        spans = _spans(self.vocab, _SLABS)
        workspace = table.new_empty(height * spans[0].stop, dtype=torch.float32)
        for span in spans:
            slab = table[:, span]
            out = workspace[: height * slab.shape[1]].view(height, slab.shape[1])
            if table.dtype != torch.float32:
                slab = out.copy_(slab if rows is None else slab.index_select(0, rows))
            elif rows is not None:
                slab = torch.index_select(slab, 0, rows, out=out)
            yield slab, out


class Logits(Probabilities):
    """The softmax of `table / temperature`, which is never held as a whole."""

    def __init__(
        self, table: Tensor, index: Tensor | None = None, temperature: Tensor | None = None
    ) -> None:
        super().__init__(table, index)
        if temperature is None:
            temperature = table.new_ones(self._size)
        # Powers of two, because on a CPU exp is five times slower on the -inf that top-k leaves.
        self._scale = math.log2(math.e) / temperature.float()
        scale = self._scale[:, None]

        maxima, sums = [], []
        for slab, out in self._load(index):
            blocks = _blocked(slab)
            maximum = blocks.amax(2, keepdim=True)
            # In a block that is masked throughout, -inf minus -inf would give NaN.
            shifted = torch.sub(blocks, maximum.clamp(min=_LOWEST), out=_blocked(out))
            out.mul_(scale).exp2_()
            sums.append(shifted.sum(2))
            maxima.append(maximum)
        self._maxima = torch.cat(maxima, 1)[:, :, 0]
        self._peak = self._maxima.amax(1)
        self._mass = (self._maxima - self._peak[:, None]).mul_(scale).exp2_() * torch.cat(sums, 1)
        self._total = self._mass.sum(1)

    def block_mass(self, positions: Tensor) -> Tensor:
        return self._mass[positions[:, 0]] / self._total[positions]

    def argmax(self) -> Tensor:
        return _argmax_by_block(self._table, self._maxima)

    def _normaliser(self, positions: Tensor) -> Callable[[Tensor], Tensor]:
        peak, scale, total = self._peak[positions], self._scale[positions], self._total[positions]
        return lambda values: values.sub_(peak).mul_(scale).exp2_().div_(total)


def argmax(table: Tensor) -> Tensor:
    """What `table.argmax(1)` gives, ties and NaN included, at the cost of the cheaper amax."""
    maxima = [_blocked(table[:, span]).amax(2) for span in _spans(table.shape[1], 1)]
    return _argmax_by_block(table, torch.cat(maxima, 1))


def _argmax_by_block(table: Tensor, maxima: Tensor) -> Tensor:
    tokens = tokens_of(maxima.argmax(1, keepdim=True)).clamp_(max=table.shape[1] - 1)
    return tokens[:, 0] + table.gather(1, tokens).argmax(1)


def slabs_of(rows: Tensor, vocab: int) -> list[slice]:
    """The vocabulary as a few runs of whole blocks, the last of which may be short."""
    elements = _CPU_SLAB if rows.device.type == "cpu" else _DEVICE_SLAB
    count = min(max(round(len(rows) * vocab / elements), 1), _MOST_SLABS)
    width = math.ceil(vocab / count / BLOCK) * BLOCK
    return [slice(start, min(start + width, vocab)) for start in range(0, vocab, width)]


def tokens_of(block: Tensor) -> Tensor:
    """The token ids of one block for each row. The last block's may pass the vocabulary's end."""
    return block * BLOCK + torch.arange(BLOCK, device=block.device)


def sum_by_block(slabs: Iterable[Tensor]) -> Tensor:
    return torch.cat([_blocked(slab).sum(2) for slab in slabs], 1)


def _spans(vocab: int, count: int) -> list[slice]:
    """At most `count` runs of whole blocks, then the short last block if there is one."""
    whole = vocab - vocab % BLOCK
    width = (vocab // (BLOCK * count) + 1) * BLOCK
    spans = [slice(start, min(start + width, whole)) for start in range(0, whole, width)]
    return spans if whole == vocab else [*spans, slice(whole, vocab)]


def _blocked(slab: Tensor) -> Tensor:
    """View [rows, tokens] as [rows, blocks, tokens in a block]."""
    rows, tokens = slab.shape
    width = min(BLOCK, tokens)
    return slab.view(rows, tokens // width, width)
