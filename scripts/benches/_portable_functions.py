"""Time each portable function, through vLLM's own caller. The argument is the result's file."""

from __future__ import annotations

import json
import runpy
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

import vllm_compat
from benches.sampler import VOCAB, functions
from vllm_compat._fetch import open_source
from vllm_compat_patches.portable._coverage import RUNNER, TOP_K_TOP_P

PEER = "0.35.0rc1"
BATCHES, PROMPT, OUTPUT, DRAFTS = (8, 64), 384, 128, 3
CPU = torch.device("cpu")
Call = Callable[[], Any]
#: A name, our call, and the call that it is compared with.
Pair = tuple[str, Call, Call]


def upstream(module: str) -> Any:
    return import_module(f"{RUNNER}.{module}")


def load_peer() -> SimpleNamespace:
    """The functions of vllm-ascend's 310P runner, from its published wheel."""
    folder = open_source(PEER, dist="vllm-ascend").root / "vllm_ascend/_310p/worker/v2"
    names = {"torch": torch, "np": np, "nullcontext": nullcontext}
    names |= {"_SAMPLING_EPS": 1e-5, "_UNIFORM_TINY": torch.finfo(torch.float32).tiny}
    names["LogprobsTensors"] = import_module("vllm.v1.outputs").LogprobsTensors
    for path in (*sorted(folder.glob("sample/*.py")), folder / "structured_outputs.py"):
        names = functions(path, names)
    tables = runpy.run_path(str(folder / "block_table.py"))["Ascend310PBlockTables"]
    return SimpleNamespace(**functions(folder / "spec_utils.py", names), BlockTables=tables)


class Batch:
    """Requests with the same settings, in vLLM's own sampler, and their logits."""

    def __init__(self, size: int, drafts: int = 0, **settings: Any) -> None:
        from vllm import SamplingParams

        torch.manual_seed(0)
        self.state = upstream("states").RequestState(size, 2048, 2048, DRAFTS, VOCAB, CPU)
        config = SimpleNamespace(reasoning_config=None)
        self.sampler = upstream("sample.sampler").Sampler(config, size, VOCAB, CPU, self.state)
        for name in range(size):
            text = torch.randint(VOCAB, (PROMPT + OUTPUT,)).tolist()
            self.state.add_request(name, PROMPT, text, 0, 999)
            params = SamplingParams(max_tokens=999, **settings)
            self.sampler.add_request(self.state.req_id_to_index[name], params)
        self.state.apply_staged_writes()
        self.sampler.apply_staged_writes()
        self.slots, self.starts = torch.arange(size), torch.arange(size + 1).int() * (drafts + 1)
        self.rows = self.slots.repeat_interleave(drafts + 1)
        self.steps = torch.arange(drafts + 1).repeat(size).int()
        self.pos = self.steps.long() + PROMPT + OUTPUT - 1
        self.fresh = torch.randn(len(self.rows), VOCAB) * 3
        self.logits = self.fresh.clone()
        self.inputs = self.logits.argmax(1).roll(1).int()
        self.arguments = (
            self.rows,
            self.slots,
            self.slots.numpy(),
            self.pos,
            self.inputs,
            self.steps,
        )
        self.sampler.apply_sampling_params(self.logits, *self.arguments, None)

    def processor(self, index: int) -> Call:
        context = upstream("sample.logits_processor").LogitsContext(
            expanded_idx_mapping=self.rows,
            idx_mapping=self.slots,
            idx_mapping_np=self.slots.numpy(),
            expanded_local_pos=self.steps,
            input_ids=self.inputs,
            pos=self.pos,
            seq_lens_upper_bound_np=None,
        )
        return partial(self.sampler.logits_processors[index].apply, self.logits, context)

    def draw(self) -> Any:
        states = self.sampler.sampling_states
        keys = states.temperature.gpu, states.seeds.gpu, self.pos
        return upstream("sample.gumbel").gumbel_sample(self.logits, self.rows, *keys, False, False)

    def verify(self) -> Any:
        states = self.sampler.sampling_states
        return upstream("spec_decode.rejection_sampler_utils").rejection_sample(
            *(self.logits, None, self.inputs, self.starts, self.pos, self.slots, self.rows),
            *(self.steps, states.temperature.gpu, states.seeds.gpu, DRAFTS),
        )

    def texts_on_host(self) -> SimpleNamespace:
        state = self.state
        return SimpleNamespace(
            all_token_ids=SimpleNamespace(cpu=state.all_token_ids.gpu),
            total_len=SimpleNamespace(np=state.total_len.gpu.numpy()),
            prompt_len=state.prompt_len,
        )


def simple_pairs(batch: Batch, peer: Any) -> Iterator[Pair]:
    logits, rows, states = batch.logits, batch.rows, batch.sampler.sampling_states
    for name, module, values in (
        ("temperature", "gumbel", states.temperature.gpu),
        ("min_p", "min_p", states.min_p.gpu),
    ):
        ours, theirs = (getattr(o, f"apply_{name}") for o in (upstream(f"sample.{module}"), peer))
        yield name, partial(ours, logits, rows, values), partial(theirs, logits, rows, values)

    # The 310P uses vLLM's own PyTorch top-k and top-p.
    truncation = import_module(f"{TOP_K_TOP_P}_sampler")
    k, p, _ = states.get_top_k_top_p(rows, rows.numpy(), VOCAB)
    for name, given in (("top-k and top-p", (k, p)), ("top-p", (None, p))):
        ours = partial(truncation.apply_top_k_top_p, logits, *given, False)
        yield name, ours, partial(truncation.apply_top_k_top_p_pytorch, logits, *given)

    yield "sampling", batch.draw, lambda: peer.random_sample(logits.softmax(1), {})
    chosen = batch.inputs.long()
    ours = partial(upstream("sample.logprob").compute_topk_scores, logits, 5, chosen)
    yield "logprobs", ours, lambda: peer.gather_logprobs(logits.log_softmax(1), 5, chosen)

    masks = torch.randint(-(2**31), 2**31, (len(rows), VOCAB // 32)).int()
    names = list(map(str, rows.tolist()))
    layout = SimpleNamespace(req_ids=names, cu_num_logits_np=batch.starts.numpy())
    output = SimpleNamespace(structured_output_request_ids=names, grammar_bitmask=masks.numpy())
    kernel = upstream("structured_outputs")._apply_grammar_bitmask_kernel[None]
    ours = partial(kernel, logits, VOCAB, rows, batch.starts, masks, 0, VOCAB, MASK_STRIDE=1)
    yield "grammar", ours, partial(peer.apply_grammar_bitmask, logits, layout, output)


def bias_pair(name: str, batch: Batch, peer: Any) -> Pair:
    state = batch.sampler.logits_processors[0]
    buffers = (
        *(state.num_allowed_token_ids, state.allowed_token_ids, None, state.num_logit_bias),
        *(state.logit_bias_token_ids, None, state.logit_bias, None),
    )
    stops = state.min_lens, state.num_stop_token_ids, state.restore_when_all_masked
    arguments = [buffer and buffer.gpu for buffer in buffers]
    arguments += [batch.pos, *(buffer.gpu for buffer in (*stops, state.stop_token_ids))]
    theirs = partial(
        peer.bias_kernel, batch.logits, 0, VOCAB, batch.rows, *arguments, 0, 0, 0, False
    )
    return name, batch.processor(0), theirs


def history_pairs(batch: Batch, peer: Any, words: list[list[int]]) -> Iterator[Pair]:
    from vllm.model_executor.layers.utils import apply_penalties

    texts, everyone = batch.texts_on_host(), np.ones(len(batch.slots), dtype=bool)
    state = batch.sampler.penalties_state

    def penalise() -> None:
        tokens = peer.build_penalty_token_tensors(
            req_states=texts,
            use_penalty_mask=everyone,
            expanded_idx_mapping_np=batch.rows.numpy(),
            vocab_size=VOCAB,
            device=CPU,
        )
        amounts = state.presence_penalty, state.frequency_penalty, state.repetition_penalty
        apply_penalties(batch.logits, *tokens, *(amount.gpu for amount in amounts))

    yield "penalties", batch.processor(1), penalise
    theirs = partial(
        peer.apply_bad_words,
        batch.logits,
        req_states=texts,
        bad_words_token_ids=dict.fromkeys(batch.slots.tolist(), words),
        use_bad_words=everyone,
        expanded_idx_mapping=batch.rows,
    )
    yield "bad words", batch.processor(2), theirs


def input_pairs(batch: Batch, peer: Any) -> Iterator[Pair]:
    """The 310P prepares these on the host, with NumPy, and then copies them to the device."""
    inputs, state, size, count = (
        upstream("input_batch"),
        batch.state,
        len(batch.slots),
        len(batch.rows),
    )
    slots, starts, prefill = batch.slots, batch.starts, state.prefill_len.gpu
    lengths = prefill + DRAFTS + 1

    def combining(view: Callable[[Any], Any]) -> tuple[Any, ...]:
        front = batch.inputs.clone(), view(slots), state.last_sampled_tokens, view(starts)
        return *front, view(lengths), view(prefill), state.draft_tokens, view(starts), count, 1

    theirs = partial(peer.combine_sampled_and_draft_tokens_cpu, device=CPU)
    yield (
        "sampled and draft inputs",
        partial(inputs.combine_sampled_and_draft_tokens, *combining(torch.clone)),
        partial(theirs, *combining(torch.Tensor.numpy)),
    )
    made = np.empty(count, np.int64), np.empty(count, np.int32)
    yield (
        "slots of logits",
        partial(inputs.expand_idx_mapping, slots, count, starts, DRAFTS + 1),
        partial(peer.expand_idx_mapping_cpu, slots.numpy(), count, starts.numpy(), *made),
    )
    sampled, given = torch.ones(size).int(), (lengths, starts, slots, prefill)
    yield (
        "sampled and rejected",
        partial(inputs.get_num_sampled_and_rejected, sampled, *given),
        partial(peer.get_num_sampled_and_rejected_cpu, sampled, *(t.numpy() for t in given), CPU),
    )

    def prepare(tables: Any) -> None:
        tables._gather_cache_key = None  # The 310P skips a batch that is the same as the last.
        tables.gather_block_tables(slots, size)
        tables.compute_slot_mappings(slots, starts, batch.pos, count)

    both = [
        kind([16], size, 2048, [128], CPU)
        for kind in (upstream("block_table").BlockTables, peer.BlockTables)
    ]
    for tables in both:
        for slot in range(size):
            tables.append_block_ids(slot, (list(range(40)),), True)
        tables.apply_staged_writes()
    yield "block tables and slots", partial(prepare, both[0]), partial(prepare, both[1])


def peer_pairs(size: int, peer: Any) -> Iterator[tuple[Batch | None, Pair]]:
    batch = Batch(size, temperature=0.8, min_p=0.05, top_k=50, top_p=0.95)
    yield from ((batch, pair) for pair in simple_pairs(batch, peer))
    for name, settings in {
        "logit bias": {"logit_bias": dict.fromkeys(range(0, 1000, 100), 1.0)},
        "allowed tokens": {"allowed_token_ids": list(range(0, 1000, 10))},
        "minimum length": {"min_tokens": 500, "stop_token_ids": [1, 2]},
    }.items():
        batch = Batch(size, **settings)
        yield batch, bias_pair(name, batch, peer)
    words = [[1], [2], [3], [4, 5], [6, 7], [8, 9, 10]]
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.2, "presence_penalty": 0.2}
    batch = Batch(size, _bad_words_token_ids=words, **penalties)
    yield from ((batch, pair) for pair in history_pairs(batch, peer, words))

    batch = Batch(size, DRAFTS, temperature=0)
    given = batch.logits, batch.inputs, batch.starts.numpy(), DRAFTS
    yield (
        batch,
        ("greedy rejection", batch.verify, partial(peer.greedy_rejection_sample_cpu, *given)),
    )
    yield from ((None, pair) for pair in input_pairs(batch, peer))
    batch = Batch(size, DRAFTS, temperature=1)
    given = (
        batch.logits,
        batch.inputs,
        batch.starts.numpy(),
        DRAFTS,
        np.ones(size),
        batch.slots.numpy(),
    )
    yield (
        batch,
        (
            "random rejection",
            batch.verify,
            partial(peer.probabilistic_rejection_sample_cpu, *given, {}),
        ),
    )


def milliseconds(batch: Batch | None, *calls: Call) -> list[float]:
    """Medians. The calls take turns, so that noise hits them alike, and each gets fresh logits."""
    samples: list[list[float]] = [[] for _ in calls]
    end = time.thread_time() + 0.3
    while len(samples[0]) < 3 or (time.thread_time() < end and len(samples[0]) < 200):
        for call, times in zip(calls, samples, strict=True):
            if batch:
                batch.logits.copy_(batch.fresh)
            start = time.thread_time()
            call()
            times.append(time.thread_time() - start)
    return [round(median(times) * 1000, 3) for times in samples]


def against_the_peer() -> Iterator[dict[str, Any]]:
    peer = load_peer()
    for size in BATCHES:
        for batch, (name, *calls) in peer_pairs(size, peer):
            ours, theirs = milliseconds(batch, *calls)
            row = {"function": name, "requests": size, "ms": ours, "310p_ms": theirs}
            yield row | {"speedup": round(theirs / ours, 2), "meets_target": ours <= theirs}


def against_argmax() -> Iterator[dict[str, Any]]:
    for size in (1, *BATCHES):
        for name, drafts in (("sampler", 0), ("rejection sampler", DRAFTS)):
            batch = Batch(size, drafts, temperature=0)
            call = (
                batch.verify
                if drafts
                else partial(batch.sampler.sample, batch.logits, *batch.arguments, None)
            )
            ours, argmax = milliseconds(batch, call, partial(batch.logits.argmax, 1))
            row = {"all greedy": name, "requests": size, "ms": ours, "argmax_ms": argmax}
            yield row | {"ratio": round(ours / argmax, 2), "meets_target": ours <= 2 * argmax}


if __name__ == "__main__":
    vllm_compat.apply()
    with torch.inference_mode():
        report = {"functions": list(against_the_peer()), "greedy": list(against_argmax())}
    Path(sys.argv[1]).write_text(json.dumps(report))
