"""Seeds, numerical edges, refused modes, and what the sampler asks of a device."""

import dataclasses
import inspect
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

COUNTS = [3, 0, 1, 2, 3, 3]
MIXED = [1.0, 0.5, 0.0, 2.0, 0.8, 0.0]


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    counts=st.lists(st.integers(0, 5), min_size=1, max_size=6),
    vocab=st.sampled_from([1, 2, 255, 256, 257, 2048, 2049, 5000]),
)
def test_greedy_is_the_argmax_up_to_the_first_wrong_draft(runner, batches, seed, counts, vocab):
    batch = batches.random_batch(seed, [0.0] * len(counts), counts, vocab=vocab)
    expected = []
    for best, drafts, count in zip(batch.logits.argmax(2), batch.drafts, counts, strict=True):
        end = next((step for step in range(count) if best[step] != drafts[step]), count)
        expected.append(best[: end + 1].tolist())
    assert batches.run(runner, batch) == expected


@pytest.mark.parametrize("with_draft", [False, True])
def test_a_seeded_request_does_not_depend_on_its_batch(runner, batches, with_draft):
    batch = batches.random_batch(0, MIXED, COUNTS, vocab=5000, with_draft=with_draft)
    batch.drafts[3, 0] = batch.logits[3, 0].argmin()
    if with_draft:
        batch.draft_logits[3, 0, batch.drafts[3, 0]] = 12
    outcomes = set()
    for seed in (0, 1, 2, 3, -5, 2**63 - 1):
        batch.seeds = [None, 9, None, seed, None, None]
        (alone,) = batches.run(runner, replace(batch.only([3]), drafts=batch.drafts[3:4, :2]))
        assert batches.run(runner, batch)[3] == alone
        assert batches.run(runner, batch.only([5, 3, 1]))[1] == alone
        outcomes.add(tuple(alone))
    assert len(outcomes) > 2


def test_a_generator_advances_by_its_own_request_alone_v1(runner, batches, torch, monkeypatch):
    def state_after(batch):
        sampling = batches.v1_metadata(batch)
        with monkeypatch.context() as patched:
            patched.setattr(batches, "v1_metadata", lambda *_: sampling)
            batches.run(runner, batch)
        return [generator.get_state() for generator in sampling.generators.values()]

    batch = replace(batches.random_batch(0, [1.0] * 3, [1, 0, 4]), seeds=[7, 8, None])
    one, idle = state_after(batch)
    assert one.equal(*state_after(replace(batch.only([0]), drafts=batch.drafts[:1, :1])))
    assert idle.equal(torch.Generator().manual_seed(8).get_state())


def test_a_batch_without_any_draft(runner, batches):
    batch = batches.random_batch(0, [0.0, 1.0], [0, 0], with_draft=True)
    if batches.RELEASE in batches.Range(">=0.11.1"):  # Before that, top-k is upstream's alone.
        batch.top_k = 5
    batch.logits[:, 0, 300] = 200
    assert batches.run(runner, batch) == [[300], [300]]


@pytest.mark.parametrize("number", [2.0**-24, 1.0])
@pytest.mark.parametrize("with_draft", [False, True])
def test_extreme_random_numbers_never_give_a_masked_token_v1(
    runner, batches, torch, monkeypatch, number, with_draft
):
    noise = torch.full((2, 2, 3), number)
    monkeypatch.setattr("vllm_compat_patches.rejection_sampler._v1._noise", lambda *_: noise)
    batch = batches.random_batch(0, [1.0] * 2, [1, 1], with_draft=with_draft)
    batch.logits[:] = -torch.inf
    batch.logits[:, :, 270:290] = 0.1
    batch.drafts[:, 0] = torch.tensor([0, 599])
    assert batches.run(runner, batch) == [[289 if number == 1 else 270]] * 2


@pytest.mark.parametrize("bits", [0, -1, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize("fp64", [False, True])
def test_extreme_hashes_never_give_a_masked_token_v2(
    runner, batches, torch, monkeypatch, bits, fp64
):
    monkeypatch.setattr("vllm_compat_patches._sampling.noise._finished", lambda h: h.fill_(bits))
    batch = batches.random_batch(0, [1.0] * 2, [1, 1])
    batch.logits[:] = -torch.inf
    batch.logits[:, :, 270:290] = 0.1
    batch.drafts[:, 0] = torch.tensor([0, 599])
    options = {"use_fp64": True} if fp64 else {}
    assert batches.run(runner, batch, **options) == [[270]] * 2


def test_a_draft_that_the_drafter_could_not_have_made_is_refused(runner, batches, torch):
    """The two models agree, so nothing is left over and the target itself has to be drawn from."""
    batch = batches.random_batch(0, [1.0] * 4, [1] * 4)
    batch.logits[:] = -torch.inf
    batch.logits[:, :, 400] = 0
    batch.drafts[:, 0] = torch.tensor([5, -1, batches.VOCAB, 2**31 - 1])
    for draft_logits in (None, batch.logits[:, :1]):
        assert batches.run(runner, replace(batch, draft_logits=draft_logits)) == [[400]] * 4

    batch.drafts[:] = 400
    assert batches.run(runner, replace(batch, draft_logits=batch.logits[:, :1].roll(1, 2))) == (
        [[400]] * 4
    )


@pytest.mark.parametrize("with_draft", [False, True])
@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_a_broken_row_gives_a_real_token_and_harms_no_other(runner, batches, value, with_draft):
    batch = batches.random_batch(0, MIXED, COUNTS, with_draft=with_draft)
    batch.seeds = list(range(6))
    healthy = batches.run(runner, batch)
    batch.logits[[0, 5]] = float(value)
    batch.logits[4, :, 550] = float(value)
    assert batches.run(runner, batch)[1:4] == healthy[1:4]


@pytest.mark.vllm(">=0.11.1")
def test_a_low_temperature_does_not_overflow_half_precision_v1(runner, batches, torch):
    batch = batches.random_batch(0, [0.01], [1], dtype=torch.float16)
    batch.logits[:, :, [10, 20]] = torch.tensor([900, 1000], dtype=torch.float16)
    batch.drafts[:] = 10
    assert batches.run(runner, batch) == [[20]]


@pytest.mark.parametrize("wider", ["logits", "draft_logits"])
def test_only_the_shared_vocabulary_counts_v2(runner, batches, torch, wider):
    batch = replace(batches.random_batch(0, MIXED, COUNTS, with_draft=True), seeds=list(range(6)))
    padded = torch.nn.functional.pad(getattr(batch, wider), (0, 40), value=99)
    assert batches.run(runner, replace(batch, **{wider: padded})) == batches.run(runner, batch)


def test_expanding_keeps_the_dtype_and_skips_empty_requests_v1(runner, torch):
    from vllm.v1.sample.rejection_sampler import expand_batch_to_tokens

    values = torch.tensor([9, 2**24 + 1, 9, 0, 9], dtype=torch.int32)
    expanded = expand_batch_to_tokens(values, torch.tensor([0, 2, 2, 3, 3]), 3, 0, 1)
    assert (expanded.tolist(), expanded.dtype) == ([2**24 + 1, 2**24 + 1, 1], torch.int32)
    assert values[3] == 0


def test_expanding_takes_memory_for_the_tokens_alone_v1(runner, torch):
    from vllm.v1.sample.rejection_sampler import expand_batch_to_tokens

    values, ends = torch.arange(500), torch.arange(1, 501) * 4
    made = operations(lambda: expand_batch_to_tokens(values, ends, 2000))
    assert max(tensor.numel() for _, tensor in made) == 2000


def operations(call):
    """Each torch operation that the call makes, with the tensors that it returns or writes to."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            seen.append((function, result if isinstance(result, torch.Tensor) else None))
            return result

    with Recorder():
        call()
    return seen


@pytest.mark.parametrize("temperature", [[0.0] * 6, [1.0] * 6, MIXED])
@pytest.mark.parametrize("with_draft", [False, True])
def test_no_host_sync_and_no_float64(runner, batches, torch, temperature, with_draft):
    """A meta tensor has no values: reading one, or a shape that depends on one, raises."""
    batch = batches.random_batch(0, temperature, COUNTS, with_draft=with_draft)
    made = operations(batches.prepare(runner, replace(batch, top_k=5, top_p=0.9), "meta"))
    tensors = [tensor for _, tensor in made if tensor is not None]
    assert {tensor.device.type for tensor in tensors if tensor.ndim} == {"meta"}
    assert torch.float64 not in {tensor.dtype for tensor in tensors}


def test_the_number_of_operations_does_not_grow_with_the_batch(runner, batches):
    def count(counts):
        temperature = [0.0, 1.0] * (len(counts) // 2)
        batch = batches.random_batch(0, temperature, counts, with_draft=True)
        return len(operations(batches.prepare(runner, batch)))

    count([1, 1])  # Tables of constants are made once.
    assert count([2, 1]) == count([9, 4] * 16)


def test_the_inputs_are_not_written_to_v2(runner, batches, torch):
    """The runner reads the logits again for log-probabilities, and the draft cache lives on."""
    batch = replace(batches.random_batch(0, MIXED, COUNTS, with_draft=True), seeds=list(range(6)))
    call = batches.prepare(runner, batch)
    made = operations(call)
    fresh = {t.untyped_storage().data_ptr() for f, t in made if t is not None and creates(f)}
    written = {t.untyped_storage().data_ptr() for f, t in made if f._schema.is_mutable}
    assert written and written <= fresh


def creates(function):
    return all(result.alias_info is None for result in function._schema.returns)


def test_upstreams_whole_sampler_runs_with_top_k_and_top_p_v1(runner, batches, torch):
    from vllm.v1.sample.logits_processor import LogitsProcessors
    from vllm.v1.sample.metadata import SamplingMetadata
    from vllm.v1.sample.rejection_sampler import RejectionSampler
    from vllm.v1.sample.sampler import Sampler
    from vllm.v1.spec_decode.metadata import SpecDecodeMetadata

    batch = batches.random_batch(0, [0.0, 0.7, 1.0], [4, 1, 4])
    batch = replace(batch, top_k=1, top_p=0.9)
    batch.logits += torch.rand_like(batch.logits) / 2
    expected = batches.run(runner, replace(batch, temperature=[0.0] * 3))
    fields = dict.fromkeys(field.name for field in dataclasses.fields(SamplingMetadata))
    fields |= vars(batches.v1_metadata(batch)) | {"no_penalties": True}
    sampling = SamplingMetadata(**fields | {"logitsprocs": LogitsProcessors()})
    drafts = [row[:n] for row, n in zip(batch.drafts.tolist(), batch.counts, strict=True)]
    spec = SpecDecodeMetadata.make_dummy(drafts, torch.device("cpu"))
    spec.target_logits_indices = torch.tensor([0, 1, 2, 3, 5, 7, 8, 9, 10])
    spec.bonus_logits_indices = torch.tensor([4, 6, 11])
    logits = batch.logits[batch.cells(1)]

    if "sampler" in inspect.signature(RejectionSampler.__init__).parameters:
        tokens = RejectionSampler(Sampler())(spec, None, logits, sampling).sampled_token_ids
    else:
        bonus = logits[spec.bonus_logits_indices].argmax(1, keepdim=True)
        tokens = RejectionSampler()(spec, None, logits[spec.target_logits_indices], bonus, sampling)
    assert [[token for token in row if token >= 0] for row in tokens.tolist()] == expected


@pytest.mark.vllm(">=0.33")
def test_fly_is_refused_by_name_without_triton(runner, batches):
    batch = batches.random_batch(0, [1.0], [2])
    with pytest.raises(NotImplementedError, match=rf"sampler\.{runner} .* FLy verification"):
        batches.run(runner, batch, fly_window_size=2)
    assert batches.run(runner, batch, fly_entropy_threshold=0.9, fly_entropy_top_k=5)


@pytest.mark.vllm(">=0.30")
def test_block_verification_and_watermarks_are_refused_by_name_v2(runner, batches, torch):
    batch = batches.random_batch(0, [1.0], [2])
    with pytest.raises(NotImplementedError, match="block verification"):
        batches.run(runner, batch, use_block_verification=True)
    with pytest.raises(NotImplementedError, match=r"watermarking \(contexts, watermark_key\)"):
        batches.run(runner, batch, contexts=torch.zeros(3, 2), watermark_key=0)
