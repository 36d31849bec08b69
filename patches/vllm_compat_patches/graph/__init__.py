"""Graph capture: the key that a batch is looked up under must be one that was captured."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vllm_compat import Patch, out_of_tree, released, source_contains
from vllm_compat_patches._vendors import neither_cuda_nor_rocm

_DISPATCHER = "vllm.v1.cudagraph_dispatcher:CudagraphDispatcher"
_CAPTURE = (
    "vllm_omni.platforms.npu.worker.npu_ar_model_runner:NPUARModelRunner._capture_talker_mtp_graphs"
)

full_mode_padding = Patch(
    "graph.full-mode-padding",
    why=(
        "FULL mode captures only non-uniform graphs, yet pads a uniform decode batch as uniform. "
        "With speculative decoding the dispatcher then fails an assertion, or on 0.17 misses the "
        "graph and runs eagerly."
    ),
    # The release is named as well because 0.34 deleted the dispatcher.
    remove_when=source_contains(f"{_DISPATCHER}.dispatch", "separate_routine()")
    | released(">=0.18"),
    upstream="https://github.com/vllm-project/vllm/pull/36165",
    when=neither_cuda_nor_rocm,
    optional=True,
)
full_mode_padding.probe(f"{__name__}.probes:full_mode_padding")


@full_mode_padding.wrap(f"{_DISPATCHER}._create_padded_batch_descriptor", versions=">=0.12,<0.18")
def uniform_only_where_captured(original: Callable[..., Any]) -> Callable[..., Any]:
    def describe(
        self: Any, num_tokens: int, uniform_decode: bool, *args: Any, **kwargs: Any
    ) -> Any:
        uniform_decode = uniform_decode and self.cudagraph_mode.separate_routine()
        return original(self, num_tokens, uniform_decode, *args, **kwargs)

    return describe


uniform_decode_capture = Patch(
    "graph.uniform-decode-capture",
    why=(
        "With vllm-ascend 0.28, vllm-omni captures the NPU talker's graphs under non-uniform keys "
        "and looks them up under uniform ones, so the first request crashes. Uniform decode is "
        "forced during capture only, and not with speculative decoding, where the talker's "
        "one-token batches are never uniform."
    ),
    remove_when=source_contains(_CAPTURE, "force_uniform_decode"),
    upstream="https://github.com/vllm-project/vllm-omni/pull/7008",
    when=out_of_tree,
    package="vllm-omni",
    optional=True,
)
uniform_decode_capture.probe(f"{__name__}.probes:uniform_decode_capture")

uniform_decode_capture.edit(
    _CAPTURE,
    old="use_cascade_attn=False,",
    new="use_cascade_attn=False,\n"
    "force_uniform_decode=True if self.uniform_decode_query_len == 1 else None,",
    versions=">=0.20,<0.30",
)
