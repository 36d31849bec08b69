"""Staged writes, block tables and slot mappings.

These kernels reach the tables of the KV cache groups through a tensor of their addresses. Tensor
operations cannot follow an address, so the tables are noted on that tensor when it is made.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .._sampling import host
from ._ragged import spread, store


def staged_writes(
    output: Tensor,
    write_indices: Tensor,
    write_starts: Tensor,
    write_contents: Tensor,
    write_cu_lens: Tensor,
    write_group_ids: Tensor | None,
) -> None:
    starts = torch.nn.functional.pad(write_cu_lens, (1, 0))
    values = spread(starts, len(write_indices), len(write_contents))
    rows, places = values.of(write_indices).long(), values.of(write_starts) + values.offset
    if write_group_ids is None:
        output.view(-1).index_put_((rows * output.stride(0) + places,), write_contents)
        return
    groups = values.of(write_group_ids)
    for group, table in enumerate(host.noted(output)):
        store(table, rows * table.stride(0) + places, write_contents, groups == group)


def block_tables(
    grid: tuple[int, int],
    batch_idx_to_req_idx: Tensor,
    src_block_table_ptrs: Tensor,
    dst_block_table_ptrs: Tensor,
    num_blocks: Tensor,
    num_reqs: int,
    num_computed_tokens: Tensor,
    sliding_window_reach: Tensor,
    block_sizes: Tensor,
    mask_sliding_window: bool,
) -> None:
    """Copy the batch's rows of each group's table, and clear the rows that pad the batch."""
    slots = batch_idx_to_req_idx[:num_reqs]
    counts = num_blocks.index_select(1, slots).unsqueeze_(2)
    pairs = zip(host.noted(src_block_table_ptrs), host.noted(dst_block_table_ptrs), strict=True)
    for group, (source, gathered) in enumerate(pairs):
        blocks, rows = source.index_select(0, slots), gathered[:num_reqs]
        column = torch.arange(source.shape[1], dtype=counts.dtype, device=source.device)
        if mask_sliding_window:
            # Blocks that have left the window may be another request's by now.
            reach = sliding_window_reach[group]
            passed = (num_computed_tokens[slots] - reach) // block_sizes[group] * (reach > 0)
            blocks *= column >= passed[:, None]
        torch.where(column < counts[group], blocks, rows, out=rows)
        if grid[1] > num_reqs:
            gathered[num_reqs : grid[1]].zero_()


def slot_mappings(
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    pos: Tensor,
    block_table_ptrs: Tensor,
    block_sizes: Tensor,
    slot_mapping_enabled: Tensor,
    dcp_sharded: Tensor,
    slot_mappings: Tensor,
    cp_rank: int,
    cp_size: int,
    cp_interleave: int,
    pad_id: int,
) -> None:
    """The place of each token in each group's KV cache. A request in slot -1 has no place."""
    slot_mappings.fill_(pad_id)
    requests, size = idx_mapping.shape[0], min(pos.shape[0], slot_mappings.shape[1])
    if not requests:
        return
    # The tokens past the last request belong to one more, which is in slot -1.
    token = torch.arange(size, dtype=query_start_loc.dtype, device=pos.device)
    request = torch.searchsorted(query_start_loc[1 : requests + 1], token, right=True)
    slot = torch.constant_pad_nd(idx_mapping, (0, 1), -1).index_select(0, request)
    is_real, pos = slot >= 0, pos[:size]
    for group, table in enumerate(host.noted(block_table_ptrs)):
        block_size, place = block_sizes[group], pos
        wanted = is_real & slot_mapping_enabled[group]
        if cp_size > 1:
            # The ranks take turns, a run of tokens each, within blocks that span all of them.
            wide_block, within = place // (block_size * cp_size), place % (block_size * cp_size)
            run = within // cp_interleave
            local = run // cp_size * cp_interleave + within % cp_interleave
            place = torch.where(dcp_sharded[group], wide_block * block_size + local, place)
            wanted &= ~dcp_sharded[group] | (run % cp_size == cp_rank)
        column = torch.div(place, block_size, rounding_mode="trunc").long()
        block = table.take(column.add(slot, alpha=table.shape[1]).clamp_(0, table.numel() - 1))
        # A token moves by as many whole blocks as its block is from its column.
        moved, row = place.addcmul(block - column, block_size), slot_mappings[group, :size]
        torch.where(wanted, moved, row, out=row)
