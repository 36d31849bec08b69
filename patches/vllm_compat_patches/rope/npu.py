"""torch_npu's fused ``npu_rotary_mul``, and the limits that its documentation sets."""

from __future__ import annotations

import sys

import torch
from torch import Tensor

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_ATLAS_A2_AND_A3 = (*range(220, 226), *range(250, 257))
_MAX_HEADS = 999
_MAX_WIDTH = 894
_JIT_WIDTH = 128


@torch.compiler.assume_constant_result
def _has_binary_kernel() -> bool:
    """Whether the op runs from a prebuilt kernel, which takes far more shapes than the JIT's."""
    npu = sys.modules["torch_npu"].npu
    return bool(npu.is_jit_compile_false()) and npu.get_soc_version() in _ATLAS_A2_AND_A3


def can_fuse(heads: Tensor, is_neox: bool) -> bool:
    # Whoever put a tensor on the NPU has imported torch_npu. Importing it here could break torch.
    if heads.device.type != "npu" or "torch_npu" not in sys.modules:
        return False
    count, width = heads.shape[-2:]
    if heads.dtype not in _DTYPES or heads.numel() == 0 or count > _MAX_HEADS:
        return False
    return bool((is_neox and width == _JIT_WIDTH) or (width <= _MAX_WIDTH and _has_binary_kernel()))


def rotated(heads: Tensor, cos: Tensor, sin: Tensor, is_neox: bool) -> Tensor:
    """A rotated copy of `heads`. The op takes [1, tokens, heads, width] and full-width tables."""
    count, width = heads.shape[-2:]
    tables = [table.to(heads.dtype).view(1, -1, 1, width) for table in (cos, sin)]
    result = sys.modules["torch_npu"].npu_rotary_mul(
        heads.contiguous().view(1, -1, count, width),
        *tables,
        rotary_mode="half" if is_neox else "interleave",
    )
    return result.view(heads.shape)
