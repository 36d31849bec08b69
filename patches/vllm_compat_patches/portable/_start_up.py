"""Letting an engine start without Triton, unless it would reach a kernel that nothing replaces."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
#: The modules whose check for Triton would have stopped this process.
lifted: set[str] = set()


def next_power_of_2(self: object, n: int) -> int:
    """Launchers size their blocks with this, and vLLM's stand-in for Triton lacks it."""
    return 1 << (n - 1).bit_length() if n > 0 else 0


def as_if_triton(original: Function) -> Function:
    """For a method that is the only reader of its module's copy of ``HAS_TRITON``."""
    module = inspect.unwrap(original).__globals__

    def unchecked(*args: Any, **kwargs: Any) -> Any:
        before, module["HAS_TRITON"] = module["HAS_TRITON"], True
        if not before:
            lifted.add(module["__name__"])
        try:
            return original(*args, **kwargs)
        finally:
            module["HAS_TRITON"] = before

    return unchecked


def passing_the_x86_check(original: Function) -> Function:
    """That check is the first to ask for the architecture, and the only one told of another.

    It reads ``HAS_TRITON`` from where every module does, so changing that could mislead an import.
    """
    from vllm.platforms.interface import CpuArchEnum

    def check_and_update_config(cls: Any, vllm_config: Any) -> Any:
        answers = [CpuArchEnum.UNKNOWN]

        def architecture() -> Any:
            return answers.pop() if answers else cls.get_cpu_architecture()

        members = {"get_cpu_architecture": staticmethod(architecture)}
        return original(type(cls.__name__, (cls,), members), vllm_config)

    return check_and_update_config


def where_uva_works(original: Function) -> Function:
    """vLLM takes pinned memory for UVA, yet can map it only on these. Others copy their buffers."""
    from vllm.platforms import current_platform

    def is_uva_available() -> bool:
        return bool((current_platform.is_cuda_alike() or current_platform.is_xpu()) and original())

    return is_uva_available


def refusing_uncovered_features(original: Function) -> Function:
    # In the worker, because the process that builds the config may lack a Triton that workers have.
    def __init__(self: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        from ._features import features_of, refuse

        refuse(features_of(vllm_config))
        original(self, vllm_config, *args, **kwargs)

    return __init__


def refusing_to_zero_blocks(original: Function) -> Function:
    """Only the finished plan of the KV cache says whether it is needed."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        from ._features import ZEROED_BLOCKS, refuse

        refuse([ZEROED_BLOCKS])
        original(self, *args, **kwargs)

    return __init__
