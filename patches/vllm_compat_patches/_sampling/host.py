"""What the runner already knows on the host about a batch, so that work can be left out.

A kernel is given device tensors alone, and reading one would stall the device. The wraps here note
the host's copy on those tensors. Without a note, a function does the work for the worst case.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

Function = Callable[..., Any]
_NOTE = "_vcompat_host"


def note(tensor: Any, values: Any) -> None:
    setattr(tensor, _NOTE, values)


def noted(tensor: Any) -> Any:
    return getattr(tensor, _NOTE, None)


def in_batch(by_slot: Any, expanded_idx_mapping: Any) -> list[Any] | None:
    """The values that a tensor has for the requests of this batch, if they are known."""
    values, slots = noted(by_slot), noted(expanded_idx_mapping)
    return None if values is None or slots is None else list(values[slots].tolist())


def all_greedy(temperature: Any, expanded_idx_mapping: Any) -> bool:
    known = in_batch(temperature, expanded_idx_mapping)
    return known is not None and not any(known)


def noting_values(original: Function) -> Function:
    def copy_to_uva(self: Any, *args: Any, **kwargs: Any) -> Any:
        on_device = original(self, *args, **kwargs)
        note(on_device, self.np)
        return on_device

    return copy_to_uva


def noting_slots(original: Function) -> Function:
    """Both samplers call this first, and hand the same mapping on to every kernel."""

    def apply_sampling_params(
        self: Any,
        logits: Any,
        expanded_idx_mapping: Any,
        idx_mapping: Any,
        idx_mapping_np: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        note(expanded_idx_mapping, idx_mapping_np)
        return original(
            self, logits, expanded_idx_mapping, idx_mapping, idx_mapping_np, *args, **kwargs
        )

    return apply_sampling_params


def noting_top_k(original: Function) -> Function:
    def get_top_k_top_p(
        self: Any, expanded_idx_mapping: Any, idx_mapping_np: Any, *args: Any, **kwargs: Any
    ) -> Any:
        result = original(self, expanded_idx_mapping, idx_mapping_np, *args, **kwargs)
        if result[0] is not None:
            note(result[0], self.top_k.np[idx_mapping_np])
        return result

    return get_top_k_top_p


def noting_bad_words(original: Function) -> Function:
    """The note on the table of tokens is how many of them each slot uses."""

    def add_request(self: Any, req_idx: int, sampling_params: Any) -> Any:
        table = self.bad_word_token_ids.gpu
        if noted(table) is None:
            note(table, self.num_bad_words.np * 0 + table.shape[1])
        noted(table)[req_idx] = sum(map(len, sampling_params.bad_words_token_ids or ()))
        return original(self, req_idx, sampling_params)

    return add_request


def noting_tables(original: Function) -> Function:
    """The note on a tensor of addresses is the tensors that are there."""

    def _make_ptr_tensor(self: Any, x: Iterable[Any]) -> Any:
        tables = list(x)
        addresses = original(self, tables)
        note(addresses, tables)
        return addresses

    return _make_ptr_tensor
