"""GroupCoordinator.all_to_all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist


def _dimension(name: str, dim: int, tensor: torch.Tensor) -> int:
    if not isinstance(dim, int) or not -tensor.dim() <= dim < tensor.dim():
        raise ValueError(
            f"all_to_all: {name}={dim!r} is not a dimension of a tensor of shape "
            f"{tuple(tensor.shape)}."
        )
    return dim % int(tensor.dim())


def _sizes(name: str, sizes: Sequence[int] | None, ranks: int) -> list[int]:
    if sizes is None:
        raise ValueError(f"all_to_all: {name} is missing. Give both lists of sizes, or neither.")
    if (
        not isinstance(sizes, (list, tuple))
        or len(sizes) != ranks
        or not all(isinstance(size, (int, torch.SymInt)) and size >= 0 for size in sizes)
    ):
        raise ValueError(
            f"all_to_all: {name} must list one integer, 0 or more, for each of the {ranks} ranks, "
            f"not {sizes!r}."
        )
    return list(sizes)


def _resized(shape: Sequence[int], dim: int, size: int) -> list[int]:
    return [*shape[:dim], size, *shape[dim + 1 :]]


def all_to_all(
    self: Any,
    input_: torch.Tensor,
    scatter_dim: int = 0,
    gather_dim: int = -1,
    scatter_sizes: Sequence[int] | None = None,
    gather_sizes: Sequence[int] | None = None,
) -> torch.Tensor:
    """Send part i along `scatter_dim` to rank i, and join the parts received along `gather_dim`.

    Without sizes, every rank has the same shape and it divides evenly. Otherwise `scatter_sizes[i]`
    is the length along `scatter_dim` of what goes to rank i, and `gather_sizes[i]` is the length
    along `gather_dim` of what comes from it. A group of one rank returns `input_` itself.
    """
    ranks, rank = self.world_size, self.rank_in_group
    scatter_dim = _dimension("scatter_dim", scatter_dim, input_)
    gather_dim = _dimension("gather_dim", gather_dim, input_)
    length = input_.shape[scatter_dim]
    if scatter_sizes is None and gather_sizes is None:
        if length % ranks:
            raise ValueError(
                f"all_to_all: dimension {scatter_dim} has length {length}, which does not divide "
                f"among {ranks} ranks. Give scatter_sizes and gather_sizes."
            )
        shapes = [_resized(input_.shape, scatter_dim, length // ranks)] * ranks
        send_counts = receive_counts = None
    else:
        scatter_sizes = _sizes("scatter_sizes", scatter_sizes, ranks)
        gather_sizes = _sizes("gather_sizes", gather_sizes, ranks)
        if sum(scatter_sizes) != length:
            raise ValueError(
                f"all_to_all: scatter_sizes {scatter_sizes} must add up to {length}, the length of "
                f"dimension {scatter_dim}."
            )
        kept = _resized(input_.shape, scatter_dim, scatter_sizes[rank])
        if gather_sizes[rank] != kept[gather_dim]:
            raise ValueError(
                f"all_to_all: gather_sizes[{rank}] is {gather_sizes[rank]}, but the part that this "
                f"rank keeps has length {kept[gather_dim]} along dimension {gather_dim}."
            )
        shapes = [_resized(kept, gather_dim, size) for size in gather_sizes]
        send_counts = [math.prod(_resized(kept, scatter_dim, size)) for size in scatter_sizes]
        receive_counts = [math.prod(shape) for shape in shapes]
    if ranks == 1:
        return input_

    # With the scatter dimension in front each part is one run of memory, so one call moves all.
    # Every backend has that call, whereas gloo long lacked the form that takes lists.
    sent = input_.movedim(scatter_dim, 0).contiguous().view(-1)
    counts = [math.prod(shape) for shape in shapes]
    received = sent.new_empty(sum(counts))
    dist.all_to_all_single(received, sent, receive_counts, send_counts, group=self.device_group)
    parts = []
    for flat, shape in zip(received.split(counts), shapes, strict=True):
        part = flat.view(shape[scatter_dim], *shape[:scatter_dim], *shape[scatter_dim + 1 :])
        parts.append(part.movedim(0, scatter_dim))
    return torch.cat(parts, dim=gather_dim).contiguous()
