"""Triton kernels: how a function's parameters meet a kernel's, and which kernels a pack watches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import Range
from vllm_compat._errors import DeclarationError

#: The parameter through which a function asks for the launch grid.
GRID = "grid"


def kernel_parameter(name: str, offered: Sequence[str]) -> str | None:
    """The kernel's parameter that `name` means: itself, or it without capitals and ``_ptr``."""
    if name in offered:
        return name
    alike = [other for other in offered if other.lower().removesuffix("_ptr") == name]
    return alike[0] if len(alike) == 1 else None


def unknown_parameters(asked: Sequence[str], offered: Sequence[str]) -> str | None:
    """Why a function with the parameters `asked` cannot stand in for the kernel, if it cannot."""
    unknown = [name for name in asked if name != GRID and not kernel_parameter(name, offered)]
    if not unknown:
        return None
    return (
        f"the new function asks for {', '.join(unknown)}, and the kernel takes "
        f"({', '.join(offered)}). Use the kernel's names, or add a variant for this release"
    )


@dataclass(frozen=True)
class KernelWatch:
    """A part of upstream in which a pack accounts for every kernel."""

    #: A module, or a package with all that is below it.
    module: str
    versions: Range
    #: Kernels whose results the pack gives without replacing them, as by replacing their caller.
    reproduced: frozenset[Target]
    #: Kernels that the pack is known to do without.
    uncovered: frozenset[Target]

    @classmethod
    def parse(
        cls, module: str, versions: str, reproduced: Iterable[str], uncovered: Iterable[str]
    ) -> KernelWatch:
        watched = Target.parse(module, allow_module=True)
        if watched.path:
            raise DeclarationError(f"watch_kernels() takes a module or package, not {module}.")
        return cls(watched.module, Range(versions), _targets(reproduced), _targets(uncovered))


def _targets(names: Iterable[str]) -> frozenset[Target]:
    return frozenset(map(Target.parse, [names] if isinstance(names, str) else names))
