"""Send each call to the portable sampler, unless it asks for a mode that only upstream has."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

#: The arguments that switch on a mode which is not implemented here.
_MODES = {
    "use_block_verification": "block verification",
    "fly_window_size": "FLy verification",
    "contexts": "watermarking",
    "watermarking": "watermarking",
    "watermarking_skip_mask": "watermarking",
    "watermark_key": "watermarking",
}
#: Settings of a mode that has its own switch above, and a hint that cannot change the result.
_INERT = {"fly_entropy_threshold", "fly_entropy_top_k", "skip_masked_vocab_blocks"}


def route(
    patch_id: str, original: Callable[..., Any], portable: Callable[..., Any]
) -> Callable[..., Any]:
    """A function with `original`'s parameters that calls `portable` with those that it has.

    Any other argument that is not at its default is a mode. That covers a parameter that a later
    release adds, which must not be dropped in silence.
    """
    from vllm.triton_utils import HAS_TRITON

    parameters = inspect.signature(original).parameters
    names = tuple(parameters)
    implemented = inspect.signature(portable).parameters
    defaults = {name: p.default for name, p in parameters.items() if name not in implemented}
    if unknown := [name for name, value in defaults.items() if value is inspect.Parameter.empty]:
        raise TypeError(f"the portable sampler does not know the parameters {', '.join(unknown)}")

    def rejection_sample(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names[: len(args)], args, strict=True), **kwargs)
        asked = [
            name
            for name, default in defaults.items()
            if not _is_default(given.pop(name, default), default) and name not in _INERT
        ]
        if not asked:
            return portable(**given)
        if HAS_TRITON:
            return original(*args, **kwargs)
        modes = dict.fromkeys(_MODES.get(name, f"the option {name}") for name in asked)
        raise NotImplementedError(
            f"Patch {patch_id} does not implement {' or '.join(modes)} ({', '.join(asked)}), and "
            "vLLM's own version needs Triton, which is not available here. Turn that mode off, "
            "or install Triton for this device."
        )

    return rejection_sample


def _is_default(value: object, default: object) -> bool:
    return value is default or (isinstance(value, int | float | str) and value == default)
