"""Which kernels an engine's configuration can launch, and whether each of them can run."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from vllm import triton_utils
from vllm.utils.import_utils import resolve_obj_by_qualname

import vllm_compat
from vllm_compat import Patch

from .. import portable, rejection_sampler
from . import _coverage, _start_up


class Feature(NamedTuple):
    name: str
    #: None where it takes Triton itself, and kernels from the platform would not be enough.
    kernels: Sequence[str] | None


ZEROED_BLOCKS = Feature("a KV cache of mixed precision or with states", _coverage.BLOCK_ZEROING)


def features_of(config: Any) -> Iterator[Feature]:
    model, parallel = config.model_config, config.parallel_config
    for patch in portable.ALWAYS_NEEDED:
        yield Feature(f"ordinary serving, with {patch.id} not in place", _replaced_by(patch))
    if model.uses_mrope:
        yield Feature("M-RoPE", _replaced_by(portable.mrope))
    if config.reasoning_config is not None:
        yield Feature("a thinking budget", _replaced_by(portable.thinking_budget))
    if model.is_hybrid or model.is_attention_free:
        yield Feature("a Mamba, hybrid or attention-free model", _coverage.RECURRENT_STATE)
    if model.is_diffusion:
        yield Feature("a diffusion model", None)
    if model.enable_prompt_embeds:
        yield Feature("--enable-prompt-embeds", _coverage.PROMPT_EMBEDDINGS)
    if model.enable_trace_replay:
        yield Feature("--enable-trace-replay", _coverage.TRACE_REPLAY)
    if model.return_sampling_mask:
        yield Feature("--return-sampling-mask", _coverage.SAMPLING_MASK)
    if config.watermark_config is not None:
        yield Feature("watermarking", None)
    if parallel.enable_batch_sharded_sampling:
        yield Feature("--enable-batch-sharded-sampling", _coverage.BATCH_SHARDING)
    if parallel.decode_context_parallel_size > 1:
        yield Feature("decode context parallelism", _coverage.CONTEXT_PARALLELISM)
    if parallel.prefill_context_parallel_size > 1:
        yield Feature("prefill context parallelism", None)
    if config.speculative_config is not None:
        yield from _features_of_speculation(config.speculative_config)


def _features_of_speculation(config: Any) -> Iterator[Feature]:
    kernels = _replaced_by(portable.verification)
    candidates = *_replaced_by(portable.ngram, portable.drafters), *_coverage.SPECULATORS
    if speculator := config.speculator_config.speculator_class:
        for base in resolve_obj_by_qualname(speculator).__mro__:
            package = _package(base.__module__)
            kernels += [kernel for kernel in candidates if _package(kernel) == package]
    yield Feature(f"speculation by the method '{config.method}'", kernels)

    import_module(rejection_sampler.V2)
    states = {record.id: record.state for record in vllm_compat.status()}
    if states[rejection_sampler.v2.id] not in ("active", "superseded"):
        yield Feature(f"speculation, with {rejection_sampler.v2.id} not in place", None)
    if config.rejection_sample_method == "block":
        yield Feature("block verification", None)
    if config.fly_window_size is not None:
        yield Feature("FLy verification", None)
    if config.enable_adaptive_verification:
        yield Feature("adaptive verification", _coverage.ADAPTIVE_VERIFICATION)


def _package(name: str) -> str:
    return name.rpartition(".")[0]


def _replaced_by(*patches: Patch) -> list[str]:
    variants = (variant for patch in patches for variant in patch.variants)
    return list(dict.fromkeys(str(variant.target) for variant in variants if variant.kernel))


def _cannot_launch(kernel: str) -> bool:
    """Without Triton a kernel is a plain function, until a patch or the platform replaces it."""
    module, _, name = kernel.partition(":")
    return not hasattr(type(getattr(import_module(module), name, None)), "__getitem__")


def refuse(features: Iterable[Feature]) -> None:
    if triton_utils.HAS_TRITON:
        return
    refused = []
    for name, kernels in features:
        if kernels is None:
            refused.append(f"- {name}")
        elif absent := list(filter(_cannot_launch, kernels)):
            refused.append(f"- {name}, which launches {', '.join(absent)}")
    if not refused:
        return
    way_out = (
        "Turn that off or install Triton for this device. A platform can also supply a kernel "
        "through vllm.triton_utils.dispatcher.register_kernels."
    )
    message = "\n".join(["Without Triton, vLLM cannot run:", *refused, way_out])
    if _start_up.lifted:
        raise ValueError(message)
    # A platform that got past vLLM's check by itself may have its own way to run these.
    logging.getLogger("vllm.vllm_compat.portable").warning("%s", message)
