"""Speculative decoding's rejection sampler in portable PyTorch, for both model runners."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from vllm_compat import Gate, Patch, current_platform, missing, no_native_triton, source_contains

from .._vendors import not_vllm_ascend
from ._routing import route

Function = Callable[..., Any]

V1 = "vllm.v1.sample.rejection_sampler"
V2 = "vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils"
# These wraps hardly ever call the original, so any other wrap has to go outside them.
_INNERMOST = -100
# vLLM's CPU build puts C++ kernels in the place of the V1 sampler's.
_not_vllms_cpu = Gate("the platform is not vLLM's own CPU", lambda: not current_platform().is_cpu())

v1 = Patch(
    "rejection-sampler.v1",
    why="The V1 runner's rejection sampler launches Triton kernels on every platform, so "
    "speculative decoding fails without Triton.",
    remove_when=missing(V1),
    upstream="https://github.com/vllm-project/vllm/pull/14930",
    when=not_vllm_ascend & no_native_triton & _not_vllms_cpu,
    order=_INNERMOST,
    optional=True,
)
v1.probe(f"{__name__}._probes:v1")
v1.replace(
    f"{V1}:expand_batch_to_tokens",
    f"{__name__}._v1:expand_batch_to_tokens",
    versions=">=0.11,<0.34",
)
# 0.11.0 has compute_probs instead, whose only kernel is the one in expand_batch_to_tokens.
v1.replace(
    f"{V1}:apply_sampling_constraints",
    f"{__name__}._v1:apply_sampling_constraints",
    versions=">=0.11.1,<0.34",
)
v1.replace(f"{V1}:rejection_sample", f"{__name__}._v1:sample_from_probs", versions=">=0.11,<0.16")


@v1.wrap(f"{V1}:rejection_sample", versions=">=0.16,<0.34")
def v1_from_logits(original: Function) -> Function:
    from ._v1 import sample_from_logits

    return route(v1.id, original, sample_from_logits)


v2 = Patch(
    "rejection-sampler.v2",
    why="The V2 runner's rejection sampler launches Triton kernels on every platform, so it fails "
    "without Triton and is very slow under Triton's interpreter.",
    remove_when=source_contains(f"{V2}:rejection_sample", "HAS_TRITON"),
    upstream=f"https://github.com/vllm-project/vllm/blob/v0.35.0/{V2.replace('.', '/')}.py",
    when=not_vllm_ascend & no_native_triton,
    order=_INNERMOST,
    optional=True,
)
v2.probe(f"{__name__}._probes:v2")


@v2.wrap(f"{V2}:rejection_sample", versions=">=0.22,<0.28")
def v2_with_scaled_drafts(original: Function) -> Function:
    from ._v2 import sample

    return route(v2.id, original, partial(sample, drafts_are_scaled=True))


@v2.wrap(f"{V2}:rejection_sample", versions=">=0.28")
def v2_with_raw_drafts(original: Function) -> Function:
    from ._v2 import sample

    return route(v2.id, original, partial(sample, drafts_are_scaled=False))
