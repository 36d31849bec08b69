"""PyTorch stand-ins for the C++ ops that vLLM's CPU worker calls and its CUDA wheel lacks.

Parameters follow upstream's positional order. Caches are [blocks, kv_heads, block_size, head].
"""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor


def _nothing(*args: object) -> None:
    """For ops that only tune the native kernels."""


def _refuse(features: dict[str, bool]) -> None:
    if used := [name for name, is_used in features.items() if is_used]:
        raise NotImplementedError(
            f"The reference platform's attention has no {' or '.join(used)}. "
            "Test with a model that does without, such as Qwen3."
        )


def store_in_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor, *_: object
) -> None:
    _refuse({"quantized KV cache": key_cache.dtype != key.dtype})
    tokens = (slots >= 0).nonzero().squeeze(1)  # A negative slot marks padding.
    size = key_cache.shape[2]
    blocks, offsets = slots[tokens] // size, slots[tokens] % size
    key_cache[blocks, :, offsets] = key[tokens]
    value_cache[blocks, :, offsets] = value[tokens]


def _read_cache(cache: Tensor, blocks: Tensor, length: int) -> Tensor:
    """One request's keys or values, as [kv_heads, length, head]."""
    used = blocks[: -(-length // cache.shape[2])].long()
    return cache[used].transpose(0, 1).flatten(1, 2)[:, :length]


def paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_starts: Tensor,
    lengths: Tensor,
    scale: float,
    causal: bool,
    alibi_slopes: Tensor | None,
    window: int,
    block_table: Tensor,
    softcap: float,
    scheduler_metadata: object,
    sinks: Tensor | None,
    dynamic_causal: Tensor | None = None,
    *_: object,
) -> None:
    _refuse(
        {
            "non-causal mode": not causal or dynamic_causal is not None,
            "ALiBi": alibi_slopes is not None,
            "soft cap": bool(softcap),
            "sinks": sinks is not None,
        }
    )
    for request, (start, end) in enumerate(pairwise(query_starts.tolist())):
        if start == end:
            continue
        length = int(lengths[request])
        age = torch.arange(length - (end - start), length)[:, None] - torch.arange(length)
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1),
            _read_cache(key_cache, block_table[request], length),
            _read_cache(value_cache, block_table[request], length),
            attn_mask=(age >= 0) & (age < (window if window > 0 else length)),
            scale=scale,
            enable_gqa=True,
        ).transpose(0, 1)


def compute_slots(
    query_starts: Tensor, positions: Tensor, block_table: Tensor, slots: Tensor, block_size: int
) -> None:
    requests = torch.repeat_interleave(query_starts.diff().long())
    positions = positions[: len(requests)]
    blocks = block_table[requests, positions // block_size].long()
    slots[: len(requests)] = blocks * block_size + positions % block_size


def install() -> None:
    # Plain functions will do: vLLM calls them inside its own opaque ops or outside the model.
    for name, stand_in in {
        "init_cpu_memory_env": _nothing,
        "get_scheduler_metadata": _nothing,
        "cpu_attn_reshape_and_cache": store_in_cache,
        "cpu_attention_with_kv_cache": paged_attention,
        "compute_slot_mapping_kernel_impl": compute_slots,
    }.items():
        setattr(torch.ops._C, name, stand_in)
