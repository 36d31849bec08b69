"""vLLM's two in-place rope kernels in PyTorch, under upstream's names and signatures."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from vllm_compat import current_platform
from vllm_compat_patches.rope import npu


def has_compiled_kernel() -> bool:
    """Whether the C extension's op runs on this platform. A CUDA wheel has it for CUDA alone."""
    keys = (current_platform().dispatch_key, "CompositeExplicitAutograd")
    try:
        return any(
            torch._C._dispatch_has_kernel_for_dispatch_key("_C::rotary_embedding", key)
            for key in keys
        )
    except RuntimeError:  # There is no such op.
        return False


def _paired(first: Tensor, second: Tensor, is_neox: bool) -> Tensor:
    """Lay two halves out as a head's pairs lie: one after the other, or alternating."""
    if is_neox:
        return torch.cat((first, second), dim=-1)
    return torch.stack((first, second), dim=-1).flatten(-2)


def _partners(heads: Tensor, is_neox: bool) -> Tensor:
    """A copy in which each channel has changed places with the other of its pair."""
    if is_neox:
        return heads.roll(heads.shape[-1] // 2, dims=-1)
    return _paired(heads[..., 1::2], heads[..., 0::2], is_neox)


def _rotate(parts: Sequence[Tensor], cos: Tensor, sin: Tensor, is_neox: bool) -> None:
    """Rotate each part [..., heads, rotary_dim] by `cos` and `sin` [..., 1, rotary_dim / 2]."""
    # Full-width tables keep the arithmetic on whole rows, which vectorises where strides do not.
    cos, signed_sin = _paired(cos, cos, is_neox), _paired(-sin, sin, is_neox)
    for heads in parts:
        # As in upstream's kernels, fp32 tables mean fp32 arithmetic and one rounding at the end.
        wide = heads.to(torch.promote_types(heads.dtype, cos.dtype))
        if npu.can_fuse(wide, is_neox):
            heads.copy_(npu.rotated(wide, cos, _paired(sin, sin, is_neox), is_neox))
            continue
        if wide.element_size() > 2:
            partners = _partners(wide, is_neox)
            wide.mul_(cos).addcmul_(partners, signed_sin)
        else:
            if wide.stride(-2) != wide.shape[-1]:  # Parts of heads are faster side by side.
                wide = wide.contiguous()
            # Not addcmul: each product is rounded, as in vLLM's forward_native.
            turned = _partners(wide, is_neox).mul_(signed_sin)
            wide.mul_(cos).add_(turned)
        if wide is not heads:
            heads.copy_(wide)


def _rotary_part(x: Tensor, tokens: Sequence[int], head_size: int, start: int, end: int) -> Tensor:
    """A view [*tokens, heads, end - start] of `x`, whose heads are side by side or stacked."""
    heads = x
    if x.dim() == len(tokens) + 1 and x.shape[-1] % head_size == 0:
        # Not the method, which Dynamo cannot trace while a default device is set.
        heads = torch.unflatten(x, -1, (x.shape[-1] // head_size, head_size))
    if heads.shape[:-2] != tokens or heads.shape[-1] != head_size:
        raise ValueError(
            f"Rope was given a tensor of shape {list(x.shape)} for tokens {list(tokens)} and head "
            f"size {head_size}. Pass [*tokens, heads * head_size] or [*tokens, heads, head_size]."
        )
    if not 0 <= start <= end <= head_size:
        raise ValueError(f"Rope channels {start} to {end} do not fit in a head of {head_size}.")
    return heads if end - start == head_size else heads[..., start:end]


def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
    rope_dim_offset: int = 0,
    inverse: bool = False,
) -> None:
    """Rotate `query` and `key` in place. The cache's width is the rotary dimension."""
    width = cos_sin_cache.shape[-1]
    rows = cos_sin_cache.index_select(0, positions.flatten()).view(*positions.shape, 1, width)
    cos, sin = rows.chunk(2, dim=-1)
    if inverse:
        sin = -sin
    parts = [
        _rotary_part(x, positions.shape, head_size, rope_dim_offset, rope_dim_offset + width)
        for x in (query, key)
        if x is not None
    ]
    _rotate(parts, cos, sin, is_neox)


def _by_section(planes: Tensor, sections: Sequence[int], interleaved: bool) -> Tensor:
    """Take each frequency from its own plane: time, height or width."""
    time, height, width = sections[0], sections[1], sections[2]
    if not interleaved:
        edge = time + height
        return torch.cat((planes[0, :, :time], planes[1, :, time:edge], planes[2, :, edge:]), -1)
    merged = planes[0].clone()
    merged[:, 1 : 3 * height : 3] = planes[1, :, 1 : 3 * height : 3]
    merged[:, 2 : 3 * width : 3] = planes[2, :, 2 : 3 * width : 3]
    return merged


def triton_mrope(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    mrope_section: list[int],
    head_size: int,
    rotary_dim: int,
    mrope_interleaved: bool,
    is_neox_style: bool = True,
) -> tuple[Tensor, Tensor]:
    """Rotate `q` and `k` in place and return them. Before 0.27 the layout is always NeoX."""
    expected = (3, q.shape[0], rotary_dim // 2)
    if cos.shape != expected or sin.shape != expected:
        raise ValueError(
            f"M-RoPE was given cos {list(cos.shape)} and sin {list(sin.shape)}. "
            f"Pass both as [3, tokens, rotary_dim / 2], here {list(expected)}."
        )
    parts = [_rotary_part(x, q.shape[:1], head_size, 0, rotary_dim) for x in (q, k)]
    cos = _by_section(cos, mrope_section, mrope_interleaved).unsqueeze(1)
    sin = _by_section(sin, mrope_section, mrope_interleaved).unsqueeze(1)
    _rotate(parts, cos, sin, is_neox_style)
    return q, k
