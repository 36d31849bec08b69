"""Staged writes, block tables and slot mappings.

These kernels reach the tables of the KV cache groups through a tensor of their addresses. Tensor
operations cannot follow an address, so the tables are noted on that tensor when it is made.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .._sampling import host
from ._ragged import columns, load, spread, store, update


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
    pairs = zip(host.noted(src_block_table_ptrs), host.noted(dst_block_table_ptrs), strict=True)
    for group, (source, gathered) in enumerate(pairs):
        blocks, column = source[slots], columns(source, source.shape[1])
        if mask_sliding_window:
            # Blocks that have left the window may be another request's by now.
            reach = sliding_window_reach[group]
            passed = (num_computed_tokens[slots] - reach) // block_sizes[group] * (reach > 0)
            blocks *= column >= passed[:, None]
        update(gathered[:num_reqs], blocks, column < num_blocks[group][slots][:, None])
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
    if not len(idx_mapping):
        return
    size = min(len(pos), slot_mappings.shape[1])
    tokens = spread(query_start_loc, len(idx_mapping), size)
    slot = tokens.of(idx_mapping)
    is_real = tokens.inside & (slot >= 0)
    for group, table in enumerate(host.noted(block_table_ptrs)):
        block_size, place = block_sizes[group], pos[:size]
        wanted = is_real & slot_mapping_enabled[group]
        if cp_size > 1:
            # The ranks take turns, a run of tokens each, within blocks that span all of them.
            wide_block, within = place // (block_size * cp_size), place % (block_size * cp_size)
            run = within // cp_interleave
            local = run // cp_size * cp_interleave + within % cp_interleave
            place = torch.where(dcp_sharded[group], wide_block * block_size + local, place)
            wanted &= ~dcp_sharded[group] | (run % cp_size == cp_rank)
        block = load(table, slot, place // block_size).long()
        update(slot_mappings[group, :size], block * block_size + place % block_size, wanted)
