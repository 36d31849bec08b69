"""The kernels of the V2 runner that no patch replaces, by the feature that launches them."""

from __future__ import annotations

RUNNER = "vllm.v1.worker.gpu"
TOP_K_TOP_P = "vllm.v1.sample.ops.topk_topp"


def _kernels(module: str, names: str) -> tuple[str, ...]:
    return tuple(f"{module}:{name}" for name in names.split())


_REJECTION = f"{RUNNER}.spec_decode.rejection_sampler_utils"
#: The function that launches these is replaced as a whole.
REPRODUCED = (
    *_kernels(_REJECTION, "_compute_local_logits_stats_kernel _rejection_kernel"),
    *_kernels(_REJECTION, "_resample_kernel _insert_resampled_kernel"),
    *_kernels(f"{RUNNER}.sample.greedy_argmax", "_argmax_partial _argmax_finish"),
    *_kernels(f"{TOP_K_TOP_P}_triton", "_topk_topp_kernel"),
    *_kernels(f"{TOP_K_TOP_P}_triton", "_topp_sb_stats_kernel _topp_sb_step_kernel"),
    *_kernels(f"{TOP_K_TOP_P}_triton", "_topp_sb_mask_kernel"),
)

BATCH_SHARDING = (
    *_kernels(f"{RUNNER}.sample.batch_shard", "_build_shard_plan_kernel"),
    *_kernels(f"{RUNNER}.sample.batch_shard", "_pack_sampler_output_kernel _pack_logprobs_kernel"),
    *_kernels(f"{RUNNER}.sample.batch_shard", "_unpack_gathered_output_kernel"),
    *_kernels(f"{RUNNER}.sample.batch_shard", "_unpack_logprobs_kernel"),
    *_kernels(f"{RUNNER}.spec_decode.draft_logits", "_assign_rows_kernel _stale_drafts_kernel"),
)
ADAPTIVE_VERIFICATION = (
    *_kernels(f"{RUNNER}.spec_decode.adaptive_verification", "_assign_draft_token_budget_kernel"),
    *_kernels(
        f"{RUNNER}.spec_decode.acceptance_estimator",
        "_accumulate_kernel _refit_kernel _local_max_sumexp_kernel _predict_kernel",
    ),
)
RECURRENT_STATE = (
    *_kernels(
        f"{RUNNER}.model_states.mamba_hybrid",
        "_scatter_num_accepted_kernel _fill_num_accepted_kernel",
    ),
    *_kernels(f"{RUNNER}.model_states.recoverssm", "_postprocess_recoverssm_align_kernel"),
    *_kernels(
        "vllm.v1.worker.mamba_utils",
        "get_aligned_state_indices_multi_group_kernel postprocess_mamba_fused_kernel "
        "preprocess_mamba_align_fused_kernel precopy_mamba_align_fused_kernel",
    ),
    *_kernels(
        "vllm.v1.worker.replayssm_utils",
        "_reset_new_replayssm_slots_kernel _postprocess_replayssm_kernel "
        "_compact_replayssm_requests_kernel",
    ),
)
BLOCK_ZEROING = _kernels("vllm.v1.worker.utils", "_zero_kv_blocks_kernel")
CONTEXT_PARALLELISM = _kernels(f"{RUNNER}.cp_utils", "_dcp_local_seq_lens_kernel")
PROMPT_EMBEDDINGS = _kernels(f"{RUNNER}.model_states.prompt_embeds", "_apply_prompt_embeds_kernel")
SAMPLING_MASK = _kernels(f"{RUNNER}.sample.output", "_compact_sampling_mask_kernel")
TRACE_REPLAY = _kernels(
    f"{RUNNER}.sample.trace_replay", "_trace_replay_kernel _trace_replay_verified_kernel"
)
#: A speculator launches those of its own package, and of its base classes' packages.
SPECULATORS = (
    *_kernels(f"{RUNNER}.spec_decode.dflash.speculator", "_prepare_dflash_inputs_kernel"),
    *_kernels(
        f"{RUNNER}.spec_decode.dflash2.speculator",
        "_selector_walk_kernel _cache_draft_logits_kernel",
    ),
    *_kernels(
        f"{RUNNER}.spec_decode.multi_module_mtp.speculator",
        "_prepare_input_buffers_kernel _prepare_input_hidden_states_and_embeddings_kernel "
        "_pad_trailing_draft_slots_kernel _cache_inputs_kernel _shift_input_ids_kernel "
        "_shift_input_embeds_kernel",
    ),
    *_kernels(
        f"{RUNNER}.spec_decode.suffix.speculator",
        "_suffix_local_scan_kernel _suffix_finalize_kernel _suffix_observe_kernel "
        "_suffix_ingest_kernel",
    ),
    *_kernels(
        f"{RUNNER}.spec_decode.xpress.kernels",
        "_xpress_latent_kernel _xpress_add_argmax_partial_kernel "
        "_xpress_add_argmax_reduce_to_blk_kernel _xpress_topc_argmax_to_blk_kernel",
    ),
)

UNCOVERED = (
    *BATCH_SHARDING,
    *ADAPTIVE_VERIFICATION,
    *RECURRENT_STATE,
    *BLOCK_ZEROING,
    *CONTEXT_PARALLELISM,
    *PROMPT_EMBEDDINGS,
    *SAMPLING_MASK,
    *TRACE_REPLAY,
    *SPECULATORS,
    # Block verification and watermarking, which are refused whoever supplies their kernels.
    *_kernels(_REJECTION, "_compute_cumulative_log_p_kernel _compute_local_residual_mass_kernel"),
    *_kernels(f"{RUNNER}.sample.watermark", "_philox_gumbel_kernel _draft_step_kernel"),
    # Launched only on CUDA.
    *_kernels("vllm.v1.worker.utils", "_copy_runs_kernel"),
)
