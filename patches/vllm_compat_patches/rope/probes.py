"""Probes of the rope patches. Results from the device are compared with complex rotation on CPU."""

from __future__ import annotations

from inspect import signature
from itertools import product

import torch
from torch import Tensor

from vllm_compat import current_platform
from vllm_compat_patches._probing import preparing

_TOKENS, _HEAD_SIZE = 5, 128


def cos_sin() -> None:
    with preparing("a rotary embedding"):
        from vllm.config import VllmConfig, set_current_vllm_config
        from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

        with set_current_vllm_config(VllmConfig()):
            rope = RotaryEmbedding(8, 8, 16, 10000, True, torch.float32)
        rope = rope.to(current_platform().device_type)
    cos, sin = rope.get_cos_sin(_TOKENS)
    angles = torch.outer(torch.arange(_TOKENS), 10000 ** -(torch.arange(4) / 4))
    torch.testing.assert_close((cos.cpu(), sin.cpu()), (angles.cos(), angles.sin()))


def _expect(actual: Tensor, before: Tensor, angles: Tensor, is_neox: bool) -> None:
    expected = before.float().view(_TOKENS, -1, _HEAD_SIZE)
    half = angles.shape[-1]
    real = torch.arange(half) * (1 if is_neox else 2)
    imaginary = real + (half if is_neox else 1)
    turned = torch.complex(expected[..., real], expected[..., imaginary])
    turned *= torch.exp(1j * angles).unsqueeze(1)
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    torch.testing.assert_close(actual.cpu().float(), expected.flatten(1), atol=1e-2, rtol=1e-2)


def in_place() -> None:
    """Both functions, in both layouts and two widths, so that an NPU runs each of its paths."""
    with preparing("tensors on the device"):
        from vllm import _custom_ops
        from vllm.model_executor.layers.rotary_embedding import mrope

        device = current_platform().device_type
        generator = torch.Generator().manual_seed(0)
        before = torch.randn(_TOKENS, 3 * _HEAD_SIZE, generator=generator).half()
        positions = torch.arange(_TOKENS).flip(0).to(device)
    takes_layout = "is_neox_style" in signature(mrope.triton_mrope, follow_wrapped=False).parameters

    for is_neox, width in product((True, False), (_HEAD_SIZE, _HEAD_SIZE // 2)):
        angles = torch.rand(3, _TOKENS, width // 2, generator=generator) * 6
        cos, sin = angles.cos().half().to(device), angles.sin().half().to(device)

        packed = before.to(device, copy=True)
        query, key = packed.split([2 * _HEAD_SIZE, _HEAD_SIZE], dim=-1)
        cache = torch.cat((cos[0], sin[0]), dim=-1)
        _custom_ops.rotary_embedding(positions, query, key, _HEAD_SIZE, cache, is_neox)
        _expect(packed, before, angles[0].flip(0), is_neox)

        if is_neox or takes_layout:
            query, key = before.to(device, copy=True), before.to(device, copy=True)
            sections = [width // 4, width // 8, width // 8]
            layout = [is_neox] if takes_layout else []
            mrope.triton_mrope(query, key, cos, sin, sections, _HEAD_SIZE, width, False, *layout)
            chosen = [part[axis] for axis, part in enumerate(angles.split(sections, dim=-1))]
            for result in (query, key):
                _expect(result, before, torch.cat(chosen, dim=-1), is_neox)
