"""Logits, tokens and log-probabilities, through vLLM's own samplers."""

from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from vllm.sampling_params import SamplingParams

import kernel_twins
import sampler_batch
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
from vllm_compat_patches._sampling import host, noise, vocabulary

VOCAB = 1100
#: Texts use few tokens, so that words and markers recur. They lie in different slabs.
ALPHABET = [0, 31, 700, VOCAB - 1]
REASONING = SimpleNamespace(
    reasoning_start_token_ids=[31],
    natural_reasoning_end_token_ids=[700, 0],
    reasoning_end_token_ids=[VOCAB - 1, 700, 0],
)
some = settings(max_examples=12)
tokens = st.sampled_from(ALPHABET)
dtypes = st.sampled_from([torch.float32, torch.bfloat16, torch.float16])
temperatures = st.sampled_from([0.0, 0.3, 1.0, 1.7])
any_seed = st.integers(-(2**63), 2**63 - 1).filter(lambda seed: seed != -1)


@pytest.fixture(scope="module", autouse=True)
def several_slabs():
    with mock.patch.object(vocabulary, "_CPU_SLAB", 1500):
        yield


def words(*shape):
    return torch.tensor(ALPHABET, dtype=torch.int32)[ints(len(ALPHABET), *shape)]


def requests(**settings):
    """Each request's number of drafts and its settings, any of which may be left out."""
    request = st.fixed_dictionaries({"seed": any_seed}, optional=settings)
    return st.lists(st.tuples(st.integers(0, STEPS), request), min_size=1, max_size=4)


def sample(batch, *, noted=True, masked=0.0):
    """The sampler's tokens and logits, from slots that other requests have had before."""
    state = upstream("states").RequestState(SLOTS, LENGTH, 64, STEPS, VOCAB, CPU)
    config = SimpleNamespace(reasoning_config=REASONING)
    sampler = upstream("sample.sampler").Sampler(config, SLOTS, VOCAB, CPU, state)
    leftovers = {"_bad_words_token_ids": [[5, 6, 7], [8], [9]], "logit_bias": {5: 9.0, 6: 9.0}}
    for group in ([{"seed": 0, **leftovers}] * len(batch), [asked for _, asked in batch]):
        for name, asked in enumerate(group):
            state.remove_request(name)
            text = words(int(ints(20, low=6))).tolist()
            state.add_request(name, len(text) - int(ints(6)), text, 0, 9)
            params = SamplingParams(max_tokens=9, **asked)
            sampler.add_request(state.req_id_to_index[name], params)
        state.apply_staged_writes()
        sampler.apply_staged_writes()

    slots = torch.tensor([state.req_id_to_index[name] for name in range(len(batch))])
    rows = torch.tensor([drafts + 1 for drafts, _ in batch])
    expanded, step = slots.repeat_interleave(rows), torch.cat([torch.arange(n) for n in rows]).int()
    pos = (state.total_len.gpu[expanded] - 1 + step).long()
    logits = torch.randn(len(pos), VOCAB) * 3
    logits[torch.rand(len(pos)) < masked, 1:] = -torch.inf
    with mock.patch.object(host, "note", host.note if noted else lambda *_: None):
        return sampler.sample(
            logits, expanded, slots, slots.numpy(), pos, words(len(pos)), step, None
        )


@some
@given(
    seeds,
    requests(temperature=temperatures, min_p=st.sampled_from([0.01, 0.5, 1.0])),
    st.booleans(),
)
@example(0, [(1, {"temperature": 0.0})] * 2, True)
def test_temperature_min_p_and_the_draw(seed, batch, noted):
    compare(lambda: sample(batch, noted=noted), seed, rtol=0, atol=0)


@some
@given(
    seeds,
    requests(
        allowed_token_ids=st.lists(tokens, min_size=1, max_size=3),
        logit_bias=st.dictionaries(tokens, st.floats(-9, 9), max_size=3),
        structured_outputs=st.just(SimpleNamespace()),
    ),
    st.lists(tokens, max_size=3),
    st.booleans(),
)
def test_allowed_tokens_bias_and_minimum_length(seed, batch, stops, noted):
    ending = {"min_tokens": 4, "stop_token_ids": stops}
    batch = [(n, settings | ending if n % 3 else settings) for n, settings in batch]
    compare(lambda: sample(batch, noted=noted, masked=0.5), seed, rtol=0, atol=0)


@some
@given(
    seeds,
    requests(
        repetition_penalty=st.sampled_from([0.7, 1.3]),
        frequency_penalty=st.sampled_from([-0.5, 0.3]),
        presence_penalty=st.sampled_from([-1.5, 0.7]),
    ),
    st.booleans(),
)
def test_penalties(seed, batch, noted):
    compare(lambda: sample(batch, noted=noted, masked=0.2), seed, rtol=0, atol=0)


@some
@given(
    seeds,
    requests(_bad_words_token_ids=st.lists(st.lists(tokens, min_size=1, max_size=4), max_size=12)),
    st.booleans(),
)
def test_bad_words(seed, batch, noted):
    compare(lambda: sample(batch, noted=noted), seed, rtol=0, atol=0)


@some
@given(seeds, requests(thinking_token_budget=st.integers(0, 4)), st.booleans())
def test_thinking_budget(seed, batch, noted):
    compare(lambda: sample(batch, noted=noted), seed, rtol=0, atol=0)


@settings(max_examples=12)
@given(seeds, requests(top_k=st.integers(1, 300), top_p=st.floats(0.05, 0.99)), st.booleans())
def test_top_k_and_top_p(seed, batch, noted):
    batch = [(0, settings) for _, settings in batch]
    compare(lambda: sample(batch, noted=noted), seed, rtol=0, atol=0)


@settings(max_examples=8)
@given(seeds, st.lists(st.integers(2, 200), min_size=1, max_size=3))
def test_top_k_keeps_the_same_tokens_of_a_tie(seed, ks):
    def scene():
        logits = (torch.randn(len(ks), VOCAB) * 12).round() / 4
        truncate = import_module("vllm.v1.sample.ops.topk_topp_sampler").apply_top_k_top_p
        return truncate(logits, torch.tensor(ks, dtype=torch.int32), None)

    assert compare(scene, seed).isfinite().sum(1).tolist() == ks


@some
@given(seeds, st.lists(temperatures, min_size=1, max_size=4), dtypes, st.booleans(), st.data())
def test_a_drafters_draw_and_its_cache(seed, heats, dtype, fp64, data):
    extra = data.draw(st.sampled_from([None, "bias", "logits_cache_source"]))
    sharded, by_token = data.draw(st.tuples(st.booleans(), st.booleans()))
    # The interpreter adds half-precision numbers as if they were integers.
    dtype = torch.float32 if extra == "bias" else dtype

    def scene():
        size, slots, temperature = len(heats), slots_for(heats), torch.rand(SLOTS)
        temperature[slots] = torch.tensor(heats)
        slots[torch.rand(size) < 0.3] = -1
        logits, other = torch.randn(2, size, VOCAB).to(dtype)
        cache = torch.rand(SLOTS, STEPS, VOCAB + 5).to(dtype)
        keys = torch.randint(-(2**63), 2**63 - 1, (SLOTS,)), ints(999, size, dtype=torch.int64)
        drawn = upstream("sample.gumbel").gumbel_sample(
            *(logits, slots, temperature, *keys, True, True, cache),
            logits_cache_col=ints(STEPS, *[size] * by_token),
            logits_cache_row_mapping=torch.randperm(SLOTS).int() - 1 if sharded else None,
            use_fp64=fp64,
            **({extra: other} if extra else {}),
        )
        return drawn, cache

    compare(scene, seed, rtol=0, atol=0)


@some
@given(seeds, lengths(1, STEPS + 1), dtypes)
def test_grammar_masks(seed, rows, dtype):
    def scene():
        logits, chosen = torch.randn(sum(rows), VOCAB).to(dtype), torch.randperm(len(rows))[:3]
        places = (chosen[:, None] * (STEPS + 1) + torch.arange(STEPS + 1)).view(-1).int()
        masks = ints(2**31 - 1, len(places), 35, low=-(2**31))
        upstream("structured_outputs")._apply_grammar_bitmask_kernel[len(places), 1](
            *(logits, VOCAB, places, starts_of(rows), masks, 35, VOCAB),
            MASK_STRIDE=STEPS + 1,
            BLOCK_SIZE=8192,
        )
        return logits

    compare(scene, seed, rtol=0, atol=0)


@some
@given(seeds, lengths(0, 4), st.integers(0, 5), st.sampled_from([torch.float32, torch.float16]))
def test_logprobs_and_ranks(seed, asked, best, dtype):
    def scene():
        logprob, slots = upstream("sample.logprob"), slots_for(asked)
        state = logprob.LogprobTokenIdsState(SLOTS, CPU)
        for slot, count in zip(slots.tolist(), asked, strict=True):
            state.add_request(slot, SimpleNamespace(logprob_token_ids=ints(VOCAB, count).tolist()))
        state.apply_staged_writes()
        logits = (torch.randn(len(asked), VOCAB) * 9).to(dtype)
        logits[:, 100:400] = -torch.inf
        sampled = ints(VOCAB, len(asked), low=400, dtype=torch.int64)
        return logprob.compute_topk_scores(logits, best, sampled, None, state, slots, max(asked))[
            :3
        ]

    compare(scene, seed)


def test_counting_nans():
    def scene():
        logits = torch.randn(3, 9000).log()
        return upstream("metrics.logits").get_num_nans(logits)

    assert compare(scene, 0).min() > 0


@settings(max_examples=25)
@given(
    seeds,
    st.lists(st.tuples(temperatures, st.integers(0, STEPS), any_seed), min_size=1, max_size=4),
    st.data(),
)
def test_the_rejection_sampler_gives_the_same_tokens(seed, batch, data):
    heats, counts, keys = map(list, zip(*batch, strict=True))
    with_draft, dtype = data.draw(st.tuples(st.booleans(), dtypes))
    modes = [
        {},
        {"use_fp64": True},
        {"sharded": True},
        sampler_batch.synthetic("v2", [0.7] * STEPS),
    ]
    options = data.draw(st.sampled_from(modes))

    def scene():
        batch = sampler_batch.random_batch(
            seed, heats, counts, dtype=dtype, vocab=VOCAB, with_draft=with_draft
        )
        batch.seeds = keys
        batch.drafts[torch.rand(batch.drafts.shape) < 0.1] = -1
        return sampler_batch.run("v2", batch, **options)

    compare(scene, seed, rtol=0, atol=0)


def test_the_acceptance_numbers_are_tritons_bit_for_bit():
    import triton
    import triton.language as tl

    @triton.jit
    def draw(out, keys, places):
        row = tl.program_id(0)
        tl.store(out + row, tl.rand(tl.load(keys + row), tl.load(places + row)))

    torch.manual_seed(0)
    keys, places = torch.randint(-(2**63), 2**63 - 1, (2, 40))
    places[:20] %= 5000
    expected = torch.empty(40)
    with mock.patch.dict(draw.fn.__globals__, tl=tl):
        draw[(40,)](expected, keys, places)
    assert noise.uniforms(keys, places).equal(expected)


def test_the_probes_pass_on_upstreams_own_kernels():
    """So the answers that they expect, seeded tokens included, are upstream's."""
    probes = import_module("vllm_compat_patches.portable._probes")
    with kernel_twins.upstreams_kernels():
        for name in ("sampling", "bias", "penalties", "bad_words", "thinking_budget", "grammar"):
            getattr(probes, name)()


def test_every_kernel_was_compared_above():
    launchers = [
        (m, name) for m, name in kernel_twins.replaced() if hasattr(getattr(m, name), "fn")
    ]
    kernels = {f"{module.__name__}:{name}" for module, name in launchers}
    assert kernels == {kernel for kernel, _ in kernel_twins.checked_on_meta}
