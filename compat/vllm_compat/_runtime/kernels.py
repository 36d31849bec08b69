"""Putting a plain function where vLLM launches a Triton kernel."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from vllm_compat._declare.kernels import GRID, kernel_parameter, unknown_parameters
from vllm_compat._runtime.building import Refusal, is_a, is_function
from vllm_compat._runtime.owners import foreign_owner


class Launcher:
    """Answers ``kernel[grid](...)`` by calling a function with the arguments that it names."""

    def __init__(self, kernel: Any, function: Callable[..., object]) -> None:
        offered = inspect.signature(_body(kernel)).parameters
        asked = list(inspect.signature(function).parameters)
        if problem := unknown_parameters(asked, list(offered)):
            raise Refusal(problem)
        # vLLM's dispatcher reads these two when a platform overrides or tunes the kernel.
        self.arg_names, self.fn = tuple(offered), kernel
        self._function = function
        self._sources = {name: kernel_parameter(name, self.arg_names) or GRID for name in asked}
        self._defaults = {n: p.default for n, p in offered.items() if p.default is not p.empty}

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return partial(self._launch, grid)

    def warmup(self, *args: object, **kwargs: object) -> None:
        """There is nothing to compile."""

    def _launch(self, grid: Any, /, *args: object, **kwargs: object) -> None:
        given = {**self._defaults, **dict(zip(self.arg_names, args, strict=False)), **kwargs}
        if GRID in self._sources and GRID not in given:
            given[GRID] = grid(given) if callable(grid) else grid
        try:
            arguments = {name: given[source] for name, source in self._sources.items()}
        except KeyError as absent:
            raise TypeError(
                f"{_body(self.fn).__name__} was launched without {absent}. A function that "
                "replaces it cannot ask for a value that Triton's heuristics or autotuner supply."
            ) from None
        self._function(**arguments)


def _body(kernel: Any) -> Any:
    """The Python function inside Triton's wrappers. Without Triton a kernel is that function."""
    while not is_function(kernel) and inspect.getattr_static(kernel, "fn", None) is not None:
        kernel = kernel.fn
    return kernel


def supplier(kernel: Any, module: str) -> str | None:
    """The module, neither upstream's nor a patch's, whose own kernel this is."""
    return None if is_a(kernel, Launcher) else foreign_owner(_body(kernel), module)


def stand_in(kernel: Any, function: Any, module: str) -> Any:
    """What to install for a kernel of `module`. One that the platform has registered stays."""
    if supplier(kernel, module):
        return kernel
    if not is_function(_body(kernel)):
        raise Refusal(f"it is a {type(kernel).__name__}, not a Triton kernel. Use replace()")
    if not is_function(function):
        raise Refusal(f"the new value is {type(function).__name__}. Give a plain function")
    return Launcher(kernel, function)
