"""Adapters for the V1 model runner, where the caller has already sampled the bonus tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from vllm.platforms import current_platform
from vllm.v1.sample.ops import topk_topp_sampler

from .._sampling.vocabulary import Logits, Probabilities
from ._core import PADDING, Drafts, verify

if TYPE_CHECKING:
    from vllm.v1.sample.metadata import SamplingMetadata


def sample_from_probs(
    draft_token_ids: Tensor,
    num_draft_tokens: list[int],
    max_spec_len: int,
    cu_num_draft_tokens: Tensor,
    draft_probs: Tensor | None,
    target_probs: Tensor,
    bonus_token_ids: Tensor,
    sampling_metadata: SamplingMetadata,
) -> Tensor:
    """`rejection_sample` up to vLLM 0.15. For a batch that is all greedy it is given logits."""
    return _sample(
        draft_token_ids,
        num_draft_tokens,
        max_spec_len,
        cu_num_draft_tokens,
        draft_probs,
        Probabilities(target_probs),
        bonus_token_ids,
        sampling_metadata,
    )


def sample_from_logits(
    draft_token_ids: Tensor,
    num_draft_tokens: list[int],
    max_spec_len: int,
    cu_num_draft_tokens: Tensor,
    draft_probs: Tensor | None,
    target_logits: Tensor,
    bonus_token_ids: Tensor,
    sampling_metadata: SamplingMetadata,
    synthetic_mode: bool = False,
    synthetic_conditional_rates: Tensor | None = None,
    use_fp64_gumbel: bool = False,
) -> Tensor:
    """`rejection_sample` from vLLM 0.16."""
    if synthetic_mode and synthetic_conditional_rates is None:
        raise ValueError("synthetic_mode needs synthetic_conditional_rates.")
    # A greedy batch needs only the order of the values, so it is spared the softmax.
    kind = Probabilities if sampling_metadata.all_greedy else Logits
    return _sample(
        draft_token_ids,
        num_draft_tokens,
        max_spec_len,
        cu_num_draft_tokens,
        draft_probs,
        kind(target_logits),
        bonus_token_ids,
        sampling_metadata,
        synthetic_conditional_rates if synthetic_mode else None,
        torch.float64 if use_fp64_gumbel else torch.float32,
    )


def _sample(
    tokens: Tensor,
    counts: list[int],
    steps: int,
    ends: Tensor,
    draft_probs: Tensor | None,
    target: Probabilities,
    bonus: Tensor,
    metadata: SamplingMetadata,
    rates: Tensor | None = None,
    precision: torch.dtype = torch.float32,
) -> Tensor:
    bonus = bonus.reshape(len(counts), 1)
    if not tokens.shape[0]:
        return torch.nn.functional.pad(bonus.int(), (0, steps), value=PADDING)
    first = torch.cat([ends.new_zeros(1), ends[:-1]])

    greedy: Tensor | bool = bool(metadata.all_greedy)
    if not (metadata.all_greedy or metadata.all_random):
        greedy = _is_greedy(metadata)[:, None]
    noise = None
    if greedy is not True or rates is not None:
        noise = _noise(counts, steps, metadata.generators, tokens.device, precision)
    sampled, _ = verify(
        Drafts.from_flat(tokens, first, ends - first, steps),
        target,
        greedy=greedy,
        draft=None if draft_probs is None else Probabilities(draft_probs),
        noise=noise,
        rates=rates,
        bonus=bonus,
    )
    return sampled.int()


def _is_greedy(metadata: SamplingMetadata) -> Tensor:
    """vLLM 0.11.0 marks a greedy request with a temperature of -1, and later releases with 0."""
    return metadata.temperature <= 0


def _noise(
    counts: list[int],
    steps: int,
    generators: dict[int, torch.Generator],
    device: torch.device,
    dtype: torch.dtype,
) -> Tensor:
    uniform = torch.rand(len(counts), steps + 1, 3, device=device, dtype=dtype)
    for request, generator in generators.items():
        # How far a generator advances depends on its own request alone. Without drafts it must
        # stand still, as it does in a step where no request has any and this is not called.
        if counts[request]:
            uniform[request, : counts[request]].uniform_(generator=generator)
    return 1 - uniform


def expand_batch_to_tokens(
    x: Tensor, cu_num_tokens: Tensor, num_tokens: int, replace_from: int = 0, replace_to: int = 0
) -> Tensor:
    """Repeat each request's value once for each of its tokens."""
    token = torch.arange(num_tokens, dtype=cu_num_tokens.dtype, device=x.device)
    request = torch.searchsorted(cu_num_tokens[:-1].contiguous(), token, right=True)
    return x.masked_fill(x == replace_from, replace_to)[request]


def apply_sampling_constraints(
    logits: Tensor, cu_num_draft_tokens: Tensor, sampling_metadata: SamplingMetadata
) -> Tensor:
    """Apply temperature, top-k and top-p, in place if the logits are float32."""
    if sampling_metadata.all_greedy:
        return logits

    def by_token(values: Tensor) -> Tensor:
        return expand_batch_to_tokens(values, cu_num_draft_tokens, logits.shape[0])

    # In half precision a low temperature overflows, and top-p's cumulative sum stalls.
    temperature = sampling_metadata.temperature.masked_fill(_is_greedy(sampling_metadata), 1)
    logits = logits.float().div_(by_token(temperature)[:, None])
    k, p = sampling_metadata.top_k, sampling_metadata.top_p
    if not logits.shape[0] or (k is None and p is None):
        return logits
    return _mask(logits, None if k is None else by_token(k), None if p is None else by_token(p))


def _mask(logits: Tensor, k: Tensor | None, p: Tensor | None) -> Tensor:
    """vLLM's own PyTorch top-k and top-p, which from 0.17 it passes over for interpreted Triton."""
    masked: Tensor
    if mask := getattr(topk_topp_sampler, "apply_top_k_top_p_pytorch", None):
        masked = mask(logits, k, p, allow_cpu_sync=current_platform.is_cpu())
    else:
        masked = topk_topp_sampler.apply_top_k_top_p(logits, k, p)
    return masked
