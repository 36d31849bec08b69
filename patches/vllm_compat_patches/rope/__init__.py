"""Rotary position embeddings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vllm_compat import Patch, exists, no_native_triton, out_of_tree, source_lacks

_BASE = "vllm.model_executor.layers.rotary_embedding.base"
_MROPE = "vllm.model_executor.layers.rotary_embedding.mrope:triton_mrope"
_ROPE = "vllm._custom_ops:rotary_embedding"
_SOURCE = "https://github.com/vllm-project/vllm/blob/{}/vllm/model_executor/layers/rotary_embedding"

cos_sin = Patch(
    "rope.cos-sin",
    why="Rotary embeddings have no get_cos_sin, which vision encoders written for 0.12 call.",
    remove_when=exists(f"{_BASE}:RotaryEmbeddingBase.get_cos_sin")
    | exists(f"{_BASE}:RotaryEmbedding.get_cos_sin"),
    upstream=_SOURCE.format("v0.12.0") + "/base.py",
    when=out_of_tree,
    optional=True,
)
cos_sin.probe(f"{__name__}.probes:cos_sin")


def get_cos_sin(self: Any, seqlen: int) -> tuple[Any, Any]:
    """The cosines and sines of the first `seqlen` positions, as views of the cache."""
    half = self.cos_sin_cache.shape[-1] // 2
    return self.cos_sin_cache[:seqlen, :half], self.cos_sin_cache[:seqlen, half:]


cos_sin.add(f"{_BASE}:RotaryEmbedding.get_cos_sin", get_cos_sin, versions="==0.11.0")
cos_sin.add(f"{_BASE}:RotaryEmbeddingBase.get_cos_sin", get_cos_sin, versions=">=0.11.1,<0.12")

in_place = Patch(
    "rope.in-place",
    why=(
        "Some models call triton_mrope and _custom_ops.rotary_embedding directly, past vLLM's "
        "dispatch by platform, and crash where Triton or the C extension is missing. Each of the "
        "two stays upstream's where its kernel can run."
    ),
    remove_when=source_lacks(_MROPE, "_triton_mrope_forward[")
    & source_lacks(_ROPE, "torch.ops._C.rotary_embedding"),
    upstream=_SOURCE.format("v0.35.0") + "/mrope.py",
    when=out_of_tree | no_native_triton,
    optional=True,
)
in_place.probe(f"{__name__}.probes:in_place")


@in_place.wrap(_MROPE, versions=">=0.11")
def mrope_without_triton(original: Callable[..., Any]) -> Callable[..., Any]:
    from vllm_compat_patches.rope.kernels import triton_mrope

    return triton_mrope if no_native_triton.is_open() else original


@in_place.wrap(_ROPE, versions=">=0.11")
def rope_without_extension(original: Callable[..., Any]) -> Callable[..., Any]:
    from vllm_compat_patches.rope.kernels import has_compiled_kernel, rotary_embedding

    return original if has_compiled_kernel() else rotary_embedding
