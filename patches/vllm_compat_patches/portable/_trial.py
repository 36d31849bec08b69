"""Running the model before the first request, so that a layer without its kernel stops the start.

No list can say which kernels a model's layers reach: that depends on what the platform supplies.
"""

from __future__ import annotations

import linecache
import traceback
from typing import Any

from . import _start_up
from ._start_up import Function

#: How absent code shows. Without Triton, ``kernel[grid]`` is a TypeError.
_ABSENT_CODE = TypeError, AttributeError, NameError, ImportError, NotImplementedError


def with_trial_steps(original: Function) -> Function:
    """For the call that gives any worker its KV cache, before graphs are captured."""

    def initialize_from_config(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if _start_up.lifted:
            _take_steps(self.worker)
        return result

    return initialize_from_config


def _take_steps(worker: Any) -> None:
    """An eager worker skips these. A profile run, if it makes one, leaves out attention."""
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner
    from vllm.v1.worker.gpu.warmup import warmup_kernels

    config, runner = worker.vllm_config, worker.model_runner
    if config.kernel_config.enable_jit_warmup or config.cache_config.enable_extensible_kv_cache:
        return  # The worker is about to take them.
    if isinstance(runner, GPUModelRunner):
        with runner.eplb.suppress():
            warmup_kernels(runner, worker.execute_model, worker.sample_tokens)


def naming_what_is_absent(original: Function) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except _ABSENT_CODE as error:
            if not _start_up.lifted:
                raise
            raise ValueError(
                f"vLLM cannot run this model without Triton. A trial step failed in {_place(error)}"
                f"\n{type(error).__name__}: {error}\n"
                "The portable patches cover the model runner, not a model's layers. The platform "
                "must supply this layer, or its kernel through "
                "vllm.triton_utils.dispatcher.register_kernels."
            ) from error

    return run


def _place(error: Exception) -> str:
    """The innermost line outside PyTorch."""
    place = ""
    for frame, number in traceback.walk_tb(error.__traceback__):
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if module.partition(".")[0] != "torch":
            line = linecache.getline(code.co_filename, number).strip()
            place = f"{module}:{code.co_name}, at `{line}`"
    return place
