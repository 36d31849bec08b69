"""Causal attention over a paged cache, a request at a time. The first thing to make fast."""

from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder


class AcmeBackend(AttentionBackend):
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type["AcmeAttention"]:
        return AcmeAttention

    @staticmethod
    def get_builder_cls() -> type["AcmeBuilder"]:
        return AcmeBuilder


class AcmeBuilder(AttentionMetadataBuilder):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, **_: Any) -> Any:
        return common_attn_metadata


class AcmeAttention(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = "decoder",
        kv_sharing_target_layer_name: str | None = None,
    ) -> None:
        extras = alibi_slopes, sliding_window, logits_soft_cap, kv_sharing_target_layer_name
        if any(extras) or (kv_cache_dtype, attn_type) != ("auto", "decoder"):
            raise NotImplementedError("Acme has only plain causal attention.")
        self.num_heads, self.head_size, self.scale = num_heads, head_size, scale

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,  # [blocks, kv_heads, block_size, 2 * head_size]
        attn_metadata: Any,
        output: Tensor,
        **_: Any,
    ) -> Tensor:
        if attn_metadata is None:
            return output.zero_()
        size = kv_cache.shape[2]
        tokens = (attn_metadata.slot_mapping >= 0).nonzero()[:, 0]
        slots = attn_metadata.slot_mapping[tokens]
        kv_cache[slots // size, :, slots % size] = torch.cat([key, value], 2)[tokens]

        starts, lengths = attn_metadata.query_start_loc.tolist(), attn_metadata.seq_lens.tolist()
        for request, (start, end) in enumerate(pairwise(starts)):
            length = lengths[request]
            blocks = attn_metadata.block_table_tensor[request, : -(-length // size)]
            keys, values = kv_cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length].chunk(2, 2)
            place = torch.arange(length, device=query.device)
            output[start:end] = torch.nn.functional.scaled_dot_product_attention(
                query[start:end].transpose(0, 1),
                keys,
                values,
                attn_mask=place <= place[length - (end - start) :, None],
                scale=self.scale,
                enable_gqa=True,
            ).transpose(0, 1)
        return output
