"""Run upstream's own launchers on this device, on small cases whose answers are known."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, inf
from torch.overrides import TorchFunctionMode
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams

from vllm_compat import CannotRun

from .._probing import preparing
from .._sampling.probing import on_device
from ._coverage import RUNNER, TOP_K_TOP_P

_PROMPT = [4, 1, 2, 4, 1]


def _upstream(module: str) -> Any:
    if not current_platform.device_type:
        raise CannotRun("vLLM has found no platform, and its runner's buffers need one")
    return import_module(f"{RUNNER}.{module}")


def _expect(found: Tensor, expected: Any) -> None:
    if found.tolist() != expected:
        raise AssertionError(f"It gave {found.tolist()}, not {expected}.")


def _gets_past_the_check(call: Callable[[], object]) -> None:
    """The call has no real config, so once it is past the check it fails in another way."""
    try:
        call()
    except AttributeError:
        return


def start_up() -> None:
    from vllm.triton_utils import triton
    from vllm.v1.worker.gpu_worker import Worker

    _gets_past_the_check(lambda: Worker(None, 0, 0, ""))
    if triton.next_power_of_2(5) != 8:
        raise AssertionError("triton.next_power_of_2(5) is not 8.")


def cpu_platform() -> None:
    from vllm.platforms.cpu import CpuPlatform

    config = SimpleNamespace(model_config=None)
    _gets_past_the_check(lambda: CpuPlatform.check_and_update_config(config))


def _requests() -> Any:
    """The runner's state, with one request in slot 0."""
    device = on_device([]).device
    with preparing("a request"):
        state = _upstream("states").RequestState(1, 8, 8, 2, 8, device)
        state.add_request("probe", len(_PROMPT), _PROMPT, 0, 3)
        state.apply_staged_writes()
    return state


def _sample(logits: list[float], reasoning: Any = None, **settings: Any) -> tuple[Tensor, Tensor]:
    """The token that vLLM's sampler chooses after the prompt, and the logits as it left them."""
    state = _requests()
    with preparing("a sampler"):
        config = SimpleNamespace(reasoning_config=reasoning)
        sampler = _upstream("sample.sampler").Sampler(config, 1, 8, state.device, state)
    sampler.add_request(0, SamplingParams(**{"temperature": 0, **settings}))
    sampler.apply_staged_writes()
    slot, pos = on_device([0], torch.int64), on_device([len(_PROMPT) - 1], torch.int64)
    on_host = torch.zeros(1, dtype=torch.int64).numpy()
    row = on_device([logits + [-inf] * (8 - len(logits))], torch.float32)
    token, row = sampler.sample(row, slot, slot, on_host, pos, on_device([1]), slot.int(), on_host)
    return token, row[0, : len(logits)]


def host_values() -> None:
    called = []

    class Recorder(TorchFunctionMode):
        def __torch_function__(
            self, call: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            called.append(call.__name__)
            return call(*args, **(kwargs or {}))

    with Recorder():
        _expect(_sample([0, 2, 1])[0], [1])
    if "log_" in called:
        raise AssertionError("The sampler drew noise for a greedy batch.")


def sampling() -> None:
    # The tokens are those of vLLM's kernels, so this also tests the device's integer arithmetic.
    tokens = [_sample([0.0] * 8, temperature=1, seed=seed)[0] for seed in (1, 2, 3, -4, 2**40)]
    _expect(torch.cat(tokens), [3, 6, 7, 1, 3])
    _expect(_sample([4, 0, 3.5], temperature=0.5, min_p=0.1)[1], [8, -inf, 7])


def top_k_top_p() -> None:
    truncate = import_module(f"{TOP_K_TOP_P}_sampler").apply_top_k_top_p
    logits = on_device([[1, 3, 1, 1], [0, 3, 3, 1]], torch.float32)
    kept = truncate(logits, on_device([2, 4]), on_device([1, 0.8], torch.float32))
    _expect(kept, [[1, 3, -inf, -inf], [-inf, 3, 3, -inf]])


def bias() -> None:
    lists = {"allowed_token_ids": [0, 1, 2], "logit_bias": {1: 5.0}, "stop_token_ids": [2]}
    _expect(_sample([1, 1, 1, 1], min_tokens=1, **lists)[1], [1, 6, -inf, -inf])


def penalties() -> None:
    _expect(_sample([4, 4, -4], repetition_penalty=2)[1], [4, 2, -8])


def bad_words() -> None:
    _expect(_sample([1, 1, 1], _bad_words_token_ids=[[0], [1, 2]])[1], [-inf, 1, 1])


def thinking_budget() -> None:
    reasoning = SimpleNamespace(
        reasoning_start_token_ids=[2],
        reasoning_end_token_ids=[3],
        natural_reasoning_end_token_ids=[3],
    )
    _expect(_sample([9, 0, 0, 0], reasoning, thinking_token_budget=2)[0], [3])


def grammar() -> None:
    # Its launcher needs torch.cuda's streams, which a platform has to supply.
    logits, kernel = on_device([[1, 1, 1]], torch.float32), _upstream("structured_outputs")
    masks = on_device([0]), on_device([0, 1]), on_device([[0b101]])
    kernel._apply_grammar_bitmask_kernel[1, 1](
        logits, 3, *masks, 1, 3, MASK_STRIDE=1, BLOCK_SIZE=32
    )
    _expect(logits, [[1, -inf, 1]])


def logprobs() -> None:
    logits = on_device([[0, 0, -inf, 0, 0]], torch.float32)
    scores = _upstream("sample.logprob").compute_topk_scores(logits, 0, on_device([1], torch.int64))
    _expect(scores.logprobs.exp().mul(100).round(), [[25]])
    _expect(scores.selected_token_ranks, [4])


def inputs() -> None:
    positions, lengths = on_device([9] * 4, torch.int64), on_device([9] * 3)
    state = on_device([1, 0]), on_device([0, 2, 3]), on_device([7, 3])
    _upstream("input_batch").prepare_pos_seq_lens(*state, positions, lengths)
    _expect(torch.cat([positions, lengths]), [3, 4, 7, 9, 5, 8, 0])


def buffers() -> None:
    tables = _upstream("block_table").BlockTables([2, 4], 1, 3, [2, 1], on_device([]).device)
    tables.append_block_ids(0, ([5, 3], [6]), overwrite=True)
    tables.apply_staged_writes()
    slot, positions = on_device([0]), on_device([1, 2], torch.int64)
    _expect(tables.gather_block_tables(slot, 1)[0], [[5, 3]])
    slots = tables.compute_slot_mappings(slot, on_device([0, 2]), positions, 3)
    _expect(slots, [[11, 6, -1], [25, 26, -1]])


def mrope() -> None:
    with preparing("M-RoPE's state"):
        state = _upstream("mm.rope").RopeState(2, 1, 1, 4, on_device([]).device)
        state.prefill_delta.np[0] = 10
        state.apply_staged_writes()
    # The last is the tokens computed on vLLM 0.34 and the positions from 0.35: here the same.
    state.prepare_positions(on_device([0]), on_device([0, 1]), on_device([2]), on_device([3]))
    _expect(state.get_positions(1), [[13], [13]])


def verification() -> None:
    ids, places, rows = on_device([5, 6, 7]), on_device([1, 2, 3], torch.int64), on_device([1, 2])
    gather = _upstream("spec_decode.rejection_sampler").gather_draft_sampled
    _expect(
        gather(ids, places, rows, on_device([0, 0]), on_device([0, 1]), on_device([2]))[0], [6, 7]
    )


def ngram() -> None:
    state = _requests()
    config = SimpleNamespace(
        speculative_config=SimpleNamespace(
            num_speculative_tokens=2, prompt_lookup_min=1, prompt_lookup_max=2
        ),
        scheduler_config=SimpleNamespace(max_num_seqs=1),
        model_config=SimpleNamespace(max_model_len=8),
    )
    speculator = _upstream("spec_decode.ngram.speculator").NgramGPUSpeculator(
        config, state.device, state
    )
    batch = SimpleNamespace(num_reqs=1, idx_mapping=on_device([0]))
    unused = (None,) * 4
    drafts = speculator.propose(
        batch, *unused, on_device([1]), None, state.last_sampled_tokens, *unused[:3]
    )
    _expect(drafts, [[2, 4]])


def drafters() -> None:
    upstream = _upstream("input_batch")
    given, made = (upstream.InputBuffers(1, 3, on_device([]).device) for _ in range(2))
    batch = upstream.InputBatch.make_dummy(1, 2, given)
    batch.input_ids.fill_(5)
    outputs = made.input_ids, made.positions, on_device([0], torch.int64)
    prepare = _upstream("spec_decode.standalone_ar.speculator").prepare_prefill_inputs
    prepare(made, batch, on_device([7]), on_device([1]), *outputs, 1, 8)
    _expect(made.input_ids, [5, 7, 0])
