"""Ragged batches and masked writes, with shapes that never depend on a value."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor


class Spread(NamedTuple):
    """For each place in a flat buffer, the request that owns it."""

    request: Tensor
    #: How far into the request the place is.
    offset: Tensor
    #: False past the last request, where the other two mean nothing.
    inside: Tensor

    def of(self, by_request: Tensor) -> Tensor:
        return by_request.index_select(0, self.request)


def spread(starts: Tensor, requests: int, size: int) -> Spread:
    """Request r owns the places from `starts[r]` up to `starts[r + 1]` of a buffer of `size`."""
    place = torch.arange(size, dtype=starts.dtype, device=starts.device)
    request = torch.searchsorted(starts[1:requests], place, right=True)
    inside = place < starts[requests : requests + 1]
    return Spread(request, place - starts.index_select(0, request), inside)


def lengths(starts: Tensor, requests: int) -> Tensor:
    return starts[1 : requests + 1] - starts[:requests]


def columns(like: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=like.device)


def load(table: Tensor, rows: Tensor, places: Tensor) -> Tensor:
    """`table[rows, places]`. A place outside the row gives some value that the caller masks."""
    return table[rows, places.clamp(0, table.shape[1] - 1)]


def update(buffer: Tensor, values: Tensor, mask: Tensor) -> None:
    buffer.copy_(torch.where(mask, values, buffer))


def store(buffer: Tensor, places: Tensor, values: Tensor, mask: Tensor) -> None:
    """Write into a contiguous buffer, by flat place, where the mask is true.

    The writes that are masked out repeat the first real one, so their order cannot matter. With no
    real one, they write the buffer's first element back.
    """
    flat = buffer.view(-1)
    places, values, mask = (t.reshape(-1) for t in torch.broadcast_tensors(places, values, mask))
    places = places.long() * mask
    values = torch.where(mask, values.to(flat.dtype), flat[:1])
    first = mask.int().argmax(0, keepdim=True)
    flat.index_put_(
        (torch.where(mask, places, places[first]),), torch.where(mask, values, values[first])
    )
