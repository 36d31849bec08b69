"""The environment variables that steer the plan. A bad value gives a warning and the default."""

from __future__ import annotations

import os
from pathlib import Path

ROOT = "VCOMPAT_AFFINITY_ROOT"
NPU_COUNT = "VCOMPAT_NPU_COUNT"
TIMEOUT = "VCOMPAT_NPU_SMI_TIMEOUT"
MIN_CPUS = "VCOMPAT_AFFINITY_MIN_CPUS"
#: torch_npu's own binding.
USERS_BINDING = "CPU_AFFINITY_CONF"
MAX_DEVICES = 1024


def parameters() -> dict[str, str]:
    names = (ROOT, NPU_COUNT, TIMEOUT, MIN_CPUS)
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def user_binds() -> bool:
    """Any value is the user's choice: 0 asks for no binding at all."""
    return bool(os.environ.get(USERS_BINDING, "").strip())


def root() -> Path:
    """The folder that holds the host's ``sys`` and ``dev``."""
    return Path(os.environ.get(ROOT) or "/")


def _whole_number(name: str, highest: int, warnings: list[str]) -> int | None:
    text = os.environ.get(name, "").strip()
    if text.isdecimal() and len(text) < 10 and 1 <= int(text) <= highest:
        return int(text)
    if text:
        warnings.append(f"{name}={text[:20]!r} is ignored: give a whole number, 1 to {highest}")
    return None


def npu_count(warnings: list[str]) -> int | None:
    return _whole_number(NPU_COUNT, MAX_DEVICES, warnings)


def timeout(warnings: list[str]) -> int:
    """Seconds for all calls of npu-smi together."""
    return _whole_number(TIMEOUT, 600, warnings) or 8


def min_cpus(warnings: list[str]) -> int:
    """Five is what vllm-ascend's binder asks for, and how many kinds of thread torch_npu has."""
    return _whole_number(MIN_CPUS, 1024, warnings) or 5
