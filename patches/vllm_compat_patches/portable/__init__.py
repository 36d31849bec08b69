"""The V2 model runner without Triton: its kernels in plain PyTorch, for any device."""

from __future__ import annotations

from vllm_compat import (
    Condition,
    Gate,
    Patch,
    current_platform,
    released,
    source_contains,
    source_lacks,
)

from .._sampling import host
from .._vendors import runs_vllm_ascend
from . import _start_up, _trial
from ._coverage import REPRODUCED, RUNNER, TOP_K_TOP_P, UNCOVERED

SINCE = ">=0.34"
SAMPLE, SPECULATION = f"{RUNNER}.sample", f"{RUNNER}.spec_decode"


def _has_no_runner() -> bool:
    if runs_vllm_ascend():  # It brings a runner of its own to the chips that have no Triton.
        return False
    from vllm.triton_utils.importing import HAS_TRITON

    # For CPUs other than x86, vLLM has a second runner that needs no Triton.
    return not HAS_TRITON and not current_platform().uses_standalone_cpu_model_runner()


def _is_built_on_the_cpu_platform() -> bool:
    return any(cls.__module__ == "vllm.platforms.cpu" for cls in type(current_platform()).__mro__)


_needed = Gate("there is no Triton, nor a runner that does without", _has_no_runner)


def _patch(name: str, why: str, remove_when: Condition, source: str, when: Gate = _needed) -> Patch:
    path = source.partition(":")[0].replace(".", "/")
    patch = Patch(
        f"portable.{name}",
        why=why,
        remove_when=remove_when,
        upstream=f"https://github.com/vllm-project/vllm/blob/v0.35.0/{path}.py",
        when=when,
        optional=True,
    )
    patch.probe(f"{__name__}._probes:{name.replace('-', '_')}")
    return patch


def _kernels(name: str, job: str, launcher: str, functions: dict[str, str]) -> Patch:
    """A patch that can go once the `launcher` of its kernels learns to do without Triton."""
    why = f"The V2 runner {job} in Triton kernels, and has no fallback."
    patch = _patch(name, why, source_contains(launcher, "HAS_TRITON"), launcher)
    for kernel, function in functions.items():
        patch.replace_kernel(kernel, f"{__name__}.{function}", versions=SINCE)
    return patch


_WORKER = "vllm.v1.worker.gpu_worker:Worker"
start_up = _patch(
    "start-up",
    "A worker refuses to start without Triton, whatever stands in for its kernels.",
    released(SINCE) & source_lacks(_WORKER, "requires Triton"),
    _WORKER,
)
start_up.wrap(f"{_WORKER}.__init__", versions=">=0.34,<0.35")(_start_up.as_if_triton)
start_up.wrap(f"{_WORKER}._validate_triton", versions=">=0.35")(_start_up.as_if_triton)
start_up.wrap(f"{RUNNER}.model_runner:GPUModelRunner.__init__", versions=SINCE)(
    _start_up.refusing_uncovered_features
)
start_up.wrap("vllm.v1.worker.utils:KVBlockZeroer.__init__", versions=SINCE)(
    _start_up.refusing_to_zero_blocks
)
start_up.wrap(
    "vllm.v1.worker.worker_base:WorkerWrapperBase.initialize_from_config", versions=SINCE
)(_trial.with_trial_steps)
for trial in ("warmup:warmup_kernels", "model_runner:GPUModelRunner.profile_run"):
    start_up.wrap(f"{RUNNER}.{trial}", versions=SINCE)(_trial.naming_what_is_absent)
start_up.add(
    "vllm.triton_utils.importing:TritonPlaceholder.next_power_of_2",
    _start_up.next_power_of_2,
    versions=SINCE,
)
for watched in ("vllm.v1.worker", "vllm.v1.sample"):
    start_up.watch_kernels(watched, versions=SINCE, reproduced=REPRODUCED, uncovered=UNCOVERED)

_CPU_CHECK = "vllm.platforms.cpu:CpuPlatform.check_and_update_config"
cpu_platform = _patch(
    "cpu-platform",
    "vLLM's CPU platform, and any that is built on it, refuses x86 without Triton.",
    released(SINCE) & source_lacks(_CPU_CHECK, "requires Triton"),
    _CPU_CHECK,
    _needed & Gate("the platform is a CPU's", _is_built_on_the_cpu_platform),
)
cpu_platform.wrap(_CPU_CHECK, versions=SINCE)(_start_up.passing_the_x86_check)

_SAMPLER = f"{SAMPLE}.sampler:Sampler"
host_values = _patch(
    "host-values",
    "Kernels get a batch's settings on the device alone, so PyTorch code in their place would draw "
    "noise for a greedy batch and read lists at their greatest length.",
    source_contains(f"{SAMPLE}.gumbel:gumbel_sample", "HAS_TRITON"),
    _SAMPLER,
)
for target, factory in {
    f"{RUNNER}.buffer_utils:UvaBackedTensor.copy_to_uva": host.noting_values,
    f"{_SAMPLER}.apply_sampling_params": host.noting_slots,
    f"{SAMPLE}.states:SamplingStates.get_top_k_top_p": host.noting_top_k,
    f"{SAMPLE}.bad_words:BadWordsState.add_request": host.noting_bad_words,
}.items():
    host_values.wrap(target, versions=SINCE)(factory)

_BATCH = f"{RUNNER}.input_batch"
inputs = _kernels(
    "inputs",
    "prepares each step's inputs and records its results",
    f"{_BATCH}:prepare_pos_seq_lens",
    {
        f"{_BATCH}:_prepare_prefill_inputs_kernel": "_inputs:prefill_inputs",
        f"{_BATCH}:_prepare_pos_seq_lens_kernel": "_inputs:positions",
        f"{_BATCH}:_combine_sampled_and_draft_tokens_kernel": "_inputs:generated_inputs",
        f"{_BATCH}:_get_num_sampled_and_rejected_kernel": "_inputs:sampled_and_rejected",
        f"{_BATCH}:_post_update_kernel": "_inputs:after_sampling",
        f"{_BATCH}:_post_update_num_computed_tokens_kernel": "_inputs:after_forward",
        f"{_BATCH}:_expand_idx_mapping_kernel": "_inputs:slots_of_logits",
    },
)

mrope = _kernels(
    "mrope", "prepares M-RoPE positions", f"{RUNNER}.mm.rope:RopeState.prepare_positions", {}
)
for versions, function in (
    (">=0.34,<0.35", "mrope_from_counts"),
    (">=0.35", "mrope_from_positions"),
):
    mrope.replace_kernel(
        f"{RUNNER}.mm.rope:_prepare_rope_positions_kernel",
        f"{__name__}._inputs:{function}",
        versions=versions,
    )

_TABLES = f"{RUNNER}.block_table"
buffers = _kernels(
    "buffers",
    "writes its buffers, gathers block tables and maps tokens to the KV cache",
    f"{_TABLES}:BlockTables.compute_slot_mappings",
    {
        f"{RUNNER}.buffer_utils:_apply_write_kernel": "_tables:staged_writes",
        f"{_TABLES}:_gather_block_tables_kernel": "_tables:block_tables",
        f"{_TABLES}:_compute_slot_mappings_kernel": "_tables:slot_mappings",
    },
)
buffers.wrap(f"{_TABLES}:BlockTables._make_ptr_tensor", versions=SINCE)(host.noting_tables)
buffers.wrap(f"{RUNNER}.buffer_utils:is_uva_available", versions=SINCE)(_start_up.where_uva_works)

sampling = _kernels(
    "sampling",
    "applies temperature and min-p, and draws tokens,",
    f"{SAMPLE}.gumbel:gumbel_sample",
    {
        f"{SAMPLE}.gumbel:_temperature_kernel": "_logits:temperature",
        f"{SAMPLE}.min_p:_min_p_kernel": "_logits:min_p",
        f"{SAMPLE}.gumbel:_gumbel_sample_kernel": "_drawing:gumbel",
        f"{SAMPLE}.gumbel:_gumbel_combine_kernel": "_drawing:best_of_blocks",
    },
)

top_k_top_p = _patch(
    "top-k-top-p",
    "Without Triton, top-k and top-p sort the whole vocabulary and break ties otherwise than the "
    "kernel does, so that a seed gives other tokens.",
    released(SINCE) & source_lacks(f"{TOP_K_TOP_P}_sampler:apply_top_k_top_p", "HAS_TRITON"),
    f"{TOP_K_TOP_P}_sampler",
)
top_k_top_p.replace(
    f"{TOP_K_TOP_P}_sampler:apply_top_k_top_p",
    f"{__name__}._truncation:top_k_top_p",
    versions=SINCE,
)

bias = _kernels(
    "bias",
    "applies allowed tokens, logit bias and the minimum length",
    f"{SAMPLE}.logit_bias:apply_logit_bias",
    {f"{SAMPLE}.logit_bias:_bias_kernel": "_logits:bias"},
)

grammar = _kernels(
    "grammar",
    "masks logits for structured output",
    f"{RUNNER}.structured_outputs:StructuredOutputsWorker.apply_grammar_bitmask",
    {f"{RUNNER}.structured_outputs:_apply_grammar_bitmask_kernel": "_logits:grammar"},
)

penalties = _kernels(
    "penalties",
    "applies repetition, frequency and presence penalties",
    f"{SAMPLE}.penalties:apply_penalties",
    {
        f"{SAMPLE}.penalties:_bincount_kernel": "_history:count_tokens",
        f"{SAMPLE}.penalties:_penalties_kernel": "_history:penalties",
    },
)

bad_words = _kernels(
    "bad-words",
    "bans bad words",
    f"{SAMPLE}.bad_words:apply_bad_words",
    {f"{SAMPLE}.bad_words:_bad_words_kernel": "_history:bad_words"},
)

_THINKING = f"{SAMPLE}.thinking_budget"
thinking_budget = _kernels(
    "thinking-budget",
    "ends reasoning that is over its budget",
    f"{_THINKING}:apply_thinking_budget",
    {
        f"{_THINKING}:_update_committed_marker_cache_kernel": "_history:thinking_markers",
        f"{_THINKING}:_thinking_budget_kernel": "_history:thinking_budget",
    },
)

logprobs = _kernels(
    "logprobs",
    "computes log-probabilities and ranks, and counts NaNs,",
    f"{SAMPLE}.logprob:compute_token_logprobs",
    {
        f"{SAMPLE}.logprob:_topk_log_softmax_kernel": "_drawing:token_logprobs",
        f"{SAMPLE}.logprob:_ranks_kernel": "_drawing:ranks",
        f"{SAMPLE}.logprob:_fill_logprob_token_ids_kernel": "_drawing:logprob_tokens",
        f"{SAMPLE}.prompt_logprob:_prompt_logprobs_token_ids_kernel": "_drawing:next_prompt_tokens",
        f"{RUNNER}.metrics.logits:_num_nans_kernel": "_drawing:count_nans",
    },
)

_VERIFIER = f"{SPECULATION}.rejection_sampler"
verification = _kernels(
    "verification",
    "gathers drafts for the rejection sampler, and flattens its tokens,",
    f"{_VERIFIER}:gather_draft_sampled",
    {
        f"{_VERIFIER}:_gather_draft_sampled_kernel": "_drafts:drafts_to_verify",
        f"{_VERIFIER}:_flatten_sampled_kernel": "_drafts:flatten_sampled",
    },
)

_NGRAM = f"{SPECULATION}.ngram.speculator"
ngram = _kernels(
    "ngram",
    "proposes n-grams",
    f"{_NGRAM}:NgramGPUSpeculator.propose",
    {
        f"{_NGRAM}:_ngram_scan_kernel": "_drafts:ngram_scan",
        f"{_NGRAM}:_ngram_finalize_kernel": "_drafts:ngram_drafts",
    },
)
ngram.wrap(f"{_NGRAM}:NgramGPUSpeculator.__init__", versions=SINCE)(_start_up.as_if_triton)

_STANDALONE = f"{SPECULATION}.standalone_ar.speculator"
_EAGLE = f"{SPECULATION}.target_dependent_ar.speculator"
drafters = _kernels(
    "drafters",
    "prepares the inputs of draft models, EAGLE and MTP",
    f"{_STANDALONE}:prepare_prefill_inputs",
    {
        f"{_STANDALONE}:_prepare_prefill_inputs_kernel": "_drafts:draft_model_inputs",
        f"{_EAGLE}:_prepare_prefill_inputs_kernel": "_drafts:eagle_first_inputs",
        f"{_EAGLE}:_prepare_decode_inputs_kernel": "_drafts:eagle_second_inputs",
        f"{_EAGLE}:_update_draft_inputs_kernel": "_drafts:eagle_next_inputs",
    },
)
drafters.replace(
    f"{SAMPLE}.greedy_argmax:greedy_argmax", f"{__name__}._drawing:greedy_argmax", versions=SINCE
)

#: Any request can reach the kernels of these, so an engine must not start without them.
ALWAYS_NEEDED = inputs, buffers, sampling, bias, grammar, penalties, bad_words, logprobs
