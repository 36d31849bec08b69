"""Version-aware monkey patches for vLLM.

Importing this package changes nothing. ``import vllm_compat.auto`` applies the patches.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vllm_compat._declare.conditions import (
    Condition,
    exists,
    has_parameter,
    missing,
    released,
    source_contains,
    source_lacks,
)
from vllm_compat._declare.gates import Gate, current_platform, no_native_triton, out_of_tree
from vllm_compat._declare.patch import Patch
from vllm_compat._errors import CannotRun, CompatError, DeclarationError, PatchError

if TYPE_CHECKING:
    from vllm_compat._runtime.entry import PatchStatus
    from vllm_compat._runtime.ranks import gather_status
    from vllm_compat._runtime.session import apply, revert, status

__all__ = [
    "CannotRun",
    "CompatError",
    "Condition",
    "DeclarationError",
    "Gate",
    "Patch",
    "PatchError",
    "PatchStatus",
    "apply",
    "current_platform",
    "exists",
    "gather_status",
    "has_parameter",
    "missing",
    "no_native_triton",
    "out_of_tree",
    "released",
    "revert",
    "source_contains",
    "source_lacks",
    "status",
]

# Declaring a patch, and the static commands, do not load the runtime.
_RUNTIME = {
    "PatchStatus": "entry",
    "apply": "session",
    "gather_status": "ranks",
    "revert": "session",
    "status": "session",
}


def __getattr__(name: str) -> Any:
    if name not in _RUNTIME:
        raise AttributeError(f"module 'vllm_compat' has no attribute '{name}'")
    return getattr(import_module(f"vllm_compat._runtime.{_RUNTIME[name]}"), name)
