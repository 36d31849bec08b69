"""Gates that depend on whose platform this is."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from vllm_compat import Gate, current_platform


def folders_of(package: str) -> list[str]:
    """Where a package is installed, found without importing it."""
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return []
    return list((spec and spec.submodule_search_locations) or ())


def ascend_source(file: str) -> str:
    """The text of one of vllm-ascend's files. Empty if there is no such file.

    vllm-ascend patches late, in each worker. Its source tells every process early what is to come.
    """
    for folder in folders_of("vllm_ascend"):
        try:
            return Path(folder, file).read_text("utf-8", errors="replace")
        except OSError:
            continue
    return ""


def runs_vllm_ascend() -> bool:
    """Whether the platform is vllm-ascend's, or derives from it as vllm-omni's does."""
    classes = type(current_platform()).__mro__
    return any(kind.__module__.partition(".")[0] == "vllm_ascend" for kind in classes)


neither_cuda_nor_rocm = Gate(
    "the platform is neither CUDA nor ROCm", lambda: not current_platform().is_cuda_alike()
)
not_vllm_ascend = Gate(
    "the platform is not vllm-ascend, which has its own", lambda: not runs_vllm_ascend()
)
