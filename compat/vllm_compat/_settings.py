"""The VCOMPAT_ environment variables. They are read on use: Ray sets them after import."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase

from vllm_compat._errors import PatchError, shown

#: Our name among vLLM's plugins.
PLUGIN = "vllm_compat"
PREFIX = "VCOMPAT_"
DISABLE = "VCOMPAT_DISABLE"
ENABLE = "VCOMPAT_ENABLE"
PACKS = "VCOMPAT_PACKS"
VLLM_VERSION = "VCOMPAT_VLLM_VERSION"
ON_ERROR = "VCOMPAT_ON_ERROR"
STATE_DIR = "VCOMPAT_STATE_DIR"
DIFFS = "VCOMPAT_DIFFS"
#: Read by vllm_compat.pth.
EARLY = "VCOMPAT_EARLY"
#: The driver's settings, in a Ray worker that needs them before vLLM hands them over.
FROM_DRIVER = "VCOMPAT_FROM_DRIVER"
#: What the runtime reads, and so what Ray workers are given. The static tools have others.
VARIABLES = (DISABLE, ENABLE, PACKS, VLLM_VERSION, ON_ERROR, STATE_DIR, DIFFS, EARLY)
_PACK = "pack:"


def words(variable: str) -> list[str]:
    return [word for part in os.environ.get(variable, "").split(",") if (word := part.strip())]


def matches(pattern: str, patch_id: str) -> bool:
    return pattern.lower() == "all" or fnmatchcase(patch_id, pattern)


def names(variable: str, patch_id: str) -> bool:
    """Whether a list of ids and globs covers this patch."""
    return any(matches(pattern, patch_id) for pattern in words(variable))


def disabled_packs() -> list[str]:
    """The names and globs in ``VCOMPAT_DISABLE=pack:NAME``."""
    named = (word for word in words(DISABLE) if word.lower().startswith(_PACK))
    return [word[len(_PACK) :].strip() for word in named]


def adopt_those_of_the_driver() -> None:
    """As vLLM does later, leave what this node has set."""
    if carried := os.environ.pop(FROM_DRIVER, None):
        from urllib.parse import parse_qsl

        for name, value in parse_qsl(carried):
            os.environ.setdefault(name, value)


def kill_switch() -> bool:
    return any(word.lower() == "all" for word in words(DISABLE))


def warn_only() -> bool:
    value = os.environ.get(ON_ERROR, "").strip().lower()
    if value not in ("", "raise", "warn"):
        raise PatchError(f"{ON_ERROR} is {shown(value)}. Set it to 'raise' or 'warn'.")
    return value == "warn"


def vllm_loads_us() -> bool:
    """Whether VLLM_PLUGINS admits us. vLLM splits it at commas and strips nothing."""
    return PLUGIN in os.environ.get("VLLM_PLUGINS", PLUGIN).split(",")
