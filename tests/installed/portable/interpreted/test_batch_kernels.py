"""Inputs, buffers and drafts. Buffers start full of noise, so a stray write shows too."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_twins import (
    CPU,
    LENGTH,
    SLOTS,
    STEPS,
    compare,
    ints,
    lengths,
    seeds,
    slots_for,
    starts_of,
    upstream,
)

TOKENS = 48
some = settings(max_examples=25)


def longs(high, *shape):
    return ints(high, *shape, dtype=torch.int64)


@some
@given(seeds, lengths(0), st.integers(1, 3))
def test_prefill_inputs_and_positions(seed, queries, lookahead):
    def scene():
        batch, slots, starts = upstream("input_batch"), slots_for(queries), starts_of(queries)
        ids, following, texts = (
            ints(99, TOKENS),
            ints(99, lookahead, SLOTS),
            ints(99, SLOTS, LENGTH),
        )
        prefill, computed = ints(24, SLOTS), ints(16, SLOTS)
        positions, seq_lens = longs(99, TOKENS), ints(99, SLOTS)
        batch.prepare_prefill_inputs(ids, following, slots, starts, texts, prefill, computed)
        batch.prepare_pos_seq_lens(slots, starts, computed, positions, seq_lens)
        next_tokens = upstream("sample.prompt_logprob").get_prompt_logprobs_token_ids(
            sum(queries), starts, slots, computed, texts
        )
        batch.post_update_num_computed_tokens(slots, computed, starts)
        return ids, following, positions, seq_lens, next_tokens, computed

    compare(scene, seed)


@some
@given(seeds, lengths(0, STEPS), st.integers(0, 1))
def test_sampled_and_draft_inputs(seed, drafts, new):
    def scene():
        batch, slots = upstream("input_batch"), slots_for(drafts)
        rows = [count + new for count in drafts]
        starts, row_starts = starts_of([n + int(ints(3)) for n in rows]), starts_of(rows)
        ids, seq_lens, prefill = ints(99, TOKENS), ints(12, SLOTS, low=6), ints(12, SLOTS, low=2)
        state = longs(99, SLOTS, 1), starts, seq_lens, prefill, longs(99, SLOTS, STEPS)
        chosen = batch.combine_sampled_and_draft_tokens(
            ids, slots, *state, row_starts, sum(rows), new
        )
        expanded = batch.expand_idx_mapping(slots, sum(rows), row_starts, STEPS + 1)
        counts = batch.get_num_sampled_and_rejected(
            ints(3, len(rows)), seq_lens, row_starts, slots, prefill
        )
        to_verify = upstream("spec_decode.rejection_sampler").gather_draft_sampled(
            ids, longs(14, TOKENS), chosen, *expanded, prefill
        )
        return ids, chosen, expanded, counts, to_verify

    compare(scene, seed)


@some
@given(seeds, lengths(0, STEPS + 1), st.booleans(), st.booleans())
def test_state_after_sampling(seed, counts, last_rank, with_drafts):
    def scene():
        size, slots = len(counts), slots_for(counts)
        slots[torch.rand(size) < 0.3] = -1
        sampled, count = longs(5, size, STEPS + 1), torch.tensor(counts, dtype=torch.int32)
        sampled[torch.arange(STEPS + 1) >= count[:, None]] = 2**40  # Never written.
        computed, last, bins = ints(9, SLOTS), longs(99, SLOTS, 1), ints(3, SLOTS, 5)
        texts, total, drafts = ints(99, SLOTS, LENGTH), ints(30, SLOTS), longs(99, SLOTS, STEPS)
        upstream("input_batch").post_update(
            *(slots, computed, last, bins if last_rank else None, sampled, count, ints(3, size)),
            *(starts_of([STEPS + 1] * size) if last_rank else None, texts, total),
            *((longs(99, size, STEPS), drafts) if with_drafts else ()),
        )
        flat = longs(9, size * (STEPS + 1))
        upstream("spec_decode.rejection_sampler")._flatten_sampled_kernel[(size,)](
            flat, sampled, STEPS + 1, count, starts_of([STEPS + 1] * size), num_warps=1
        )
        return computed, last, bins, texts, total, drafts, flat

    compare(scene, seed)


def test_a_full_text_does_not_spill_into_the_next_slot():
    texts, zeros = torch.zeros(2, 4, dtype=torch.int32), torch.zeros(2, dtype=torch.int32)
    state = zeros.clone(), zeros.long(), None, torch.tensor([[7, 8, 9]]), zeros[:1] + 3, zeros
    upstream("input_batch").post_update(torch.tensor([0]), *state, None, texts, zeros + 3)
    assert texts.tolist() == [[0, 0, 0, 7], [0, 0, 0, 0]]


@some
@given(seeds, lengths(0, 1500), st.sampled_from([torch.int32, torch.int64, torch.float32]))
def test_staged_writes(seed, sizes, dtype):
    def scene():
        table = upstream("buffer_utils").StagedWriteTensor((SLOTS, 1600), dtype, CPU)
        column = upstream("buffer_utils").StagedWriteTensor(SLOTS, torch.int32, CPU)
        for slot, size in zip(slots_for(sizes).tolist(), sizes, strict=True):
            table.stage_write(slot, int(ints(100)), (torch.rand(size) * 99).to(dtype).tolist())
            column.stage_write_elem(slot, size)
        table.apply_write()
        column.apply_write()
        return table.gpu, column.gpu

    compare(scene, seed)


@some
@given(seeds, lengths(0), st.integers(1, 3), st.integers(1, 2), st.integers(1, 2))
def test_block_tables_and_slots(seed, queries, groups, ranks, interleave):
    def scene():
        flags = {name: (torch.rand(groups) < 0.7).tolist() for name in ("enabled", "sharded")}
        tables = upstream("block_table").BlockTables(
            *([2, 4, 8][:groups], SLOTS, TOKENS, [20, 10, 5][:groups], CPU),
            *(ranks, int(ints(ranks)), interleave, flags["enabled"], flags["sharded"]),
            sliding_window_reach=[5, 0, 9][:groups],
        )
        for table in (*tables.input_block_tables, tables.slot_mappings):
            table.random_(99)
        for overwrite in (True, False):
            for slot in range(SLOTS):
                blocks = tuple(ints(99, int(ints(n))).tolist() for n in [10, 5, 3][:groups])
                tables.append_block_ids(slot, blocks, overwrite)
            tables.apply_staged_writes()
        slots = slots_for(queries)
        tables.gather_block_tables(slots, len(slots) + 1, num_computed_tokens=ints(30, SLOTS))
        slots[torch.rand(len(slots)) < 0.2] = -1
        tables.compute_slot_mappings(slots, starts_of(queries), longs(40, sum(queries) + 2), TOKENS)
        return (
            [table.gpu for table in tables.block_tables],
            tables.input_block_tables,
            tables.slot_mappings,
        )

    compare(scene, seed)


@some
@given(seeds, lengths(0))
def test_mrope_positions(seed, queries):
    def scene():
        state = upstream("mm.rope").RopeState(3, SLOTS, TOKENS, LENGTH, CPU)
        for table in (state.prefill_positions.gpu, state.positions, state.prefill_delta.gpu):
            table.random_(99)
        # The last is by slot on vLLM 0.34, and by token from 0.35.
        state.prepare_positions(
            slots_for(queries), starts_of(queries), ints(30, SLOTS), longs(30, TOKENS)
        )
        return state.positions

    compare(scene, seed)


@some
@given(seeds, lengths(1, 150), st.integers(1, 3), st.integers(0, 3), st.integers(2, 9))
def test_ngram_proposals(seed, totals, least, extra, alphabet):
    def scene():
        slots, total = slots_for(totals), ints(150, SLOTS)
        total[slots] = torch.tensor(totals, dtype=torch.int32)
        state = SimpleNamespace(
            all_token_ids=SimpleNamespace(gpu=ints(alphabet, SLOTS, 150)),
            total_len=SimpleNamespace(gpu=total),
        )
        lookup = {"prompt_lookup_min": least, "prompt_lookup_max": least + extra}
        config = SimpleNamespace(
            speculative_config=SimpleNamespace(num_speculative_tokens=STEPS, **lookup),
            scheduler_config=SimpleNamespace(max_num_seqs=SLOTS),
            model_config=SimpleNamespace(max_model_len=150),
        )
        speculator = upstream("spec_decode.ngram.speculator").NgramGPUSpeculator(config, CPU, state)
        batch = SimpleNamespace(num_reqs=len(slots), idx_mapping=slots)
        sampled, last = ints(4, len(slots)), longs(99, SLOTS, 1)
        return speculator.propose(batch, *[None] * 4, sampled, None, last, None, None, None)

    compare(scene, seed)


def drafter_inputs(queries):
    buffers = upstream("input_batch").InputBuffers(SLOTS, TOKENS, CPU)
    for buffer in (buffers.input_ids, buffers.positions, buffers.query_start_loc, buffers.seq_lens):
        buffer.random_(LENGTH)
    batch = SimpleNamespace(
        num_reqs=len(queries),
        num_tokens=sum(queries),
        input_ids=ints(99, sum(queries) + 1),
        positions=longs(LENGTH, sum(queries) + 1),
        idx_mapping=slots_for(queries),
        query_start_loc=starts_of(queries),
        query_start_loc_np=starts_of(queries).numpy(),
        seq_lens=ints(LENGTH + 1, len(queries)),
    )
    rejected = (torch.rand(len(queries)) * torch.tensor(queries)).int()
    return buffers, batch, rejected


def tensors_of(buffers):
    return [value for value in vars(buffers).values() if isinstance(value, torch.Tensor)]


@some
@given(seeds, lengths())
def test_inputs_of_a_draft_model(seed, queries):
    def scene():
        buffers, batch, rejected = drafter_inputs(queries)
        outputs = ints(99, TOKENS + SLOTS), longs(99, TOKENS + SLOTS), longs(99, SLOTS)
        upstream("spec_decode.standalone_ar.speculator").prepare_prefill_inputs(
            buffers, batch, longs(99, SLOTS, 1), rejected, *outputs, SLOTS, LENGTH
        )
        return outputs, tensors_of(buffers)

    compare(scene, seed)


@some
@given(seeds, lengths(), st.booleans(), st.integers(1, STEPS - 1))
def test_inputs_of_eagle(seed, queries, advance, step):
    def scene():
        eagle, size = upstream("spec_decode.target_dependent_ar.speculator"), len(queries)
        buffers, batch, rejected = drafter_inputs(queries)
        last, current = longs(99, SLOTS), torch.tensor(9)
        state = ints(2, size), rejected, longs(99, SLOTS, 1), ints(99, 1, SLOTS)
        eagle.prepare_prefill_inputs(last, current, buffers, batch, *state, SLOTS)
        first = [tensor.clone() for tensor in (*tensors_of(buffers), current)]

        drafts, keys = longs(99, SLOTS, STEPS), longs(99, SLOTS)
        eagle._prepare_decode_inputs_kernel[(size + 1,)](
            *(drafts[:size, 0], STEPS, batch.seq_lens, rejected, buffers.input_ids),
            *(buffers.positions, keys, buffers.query_start_loc, buffers.seq_lens, LENGTH, SLOTS),
            BLOCK_SIZE=16,
            ADVANCE_DRAFT_POSITIONS=advance,
        )
        second = [tensor.clone() for tensor in tensors_of(buffers)]

        hidden = torch.rand(TOKENS, 5)
        eagle.update_draft_inputs(
            *(longs(99, size), current.fill_(step), torch.rand(size, 5), drafts, hidden, buffers),
            *(keys, size, torch.tensor(LENGTH, dtype=torch.int32), STEPS, advance),
        )
        return last, first, second, drafts, keys, hidden, tensors_of(buffers)

    compare(scene, seed)


@pytest.mark.parametrize("shape", [(3, 5000), (2, 3, 7)])
def test_a_drafter_never_chooses_nan(shape):
    def scene():
        logits = torch.randn(shape).round()
        logits[torch.rand(shape) < 0.3] = torch.nan
        return upstream("sample.greedy_argmax").greedy_argmax(logits)

    compare(scene, 0)
