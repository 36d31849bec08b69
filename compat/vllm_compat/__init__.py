"""Version-aware monkey patches for vLLM.

Importing this package changes nothing. ``import vllm_compat.auto`` applies the patches.
"""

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

__all__ = [
    "CannotRun",
    "CompatError",
    "Condition",
    "DeclarationError",
    "Gate",
    "Patch",
    "PatchError",
    "current_platform",
    "exists",
    "has_parameter",
    "missing",
    "no_native_triton",
    "out_of_tree",
    "released",
    "source_contains",
    "source_lacks",
]
