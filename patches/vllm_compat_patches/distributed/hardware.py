"""Recognising an Ascend 310P.

The question comes up while torch is half imported, and torch_npu fails to import without CANN, so
the answer is read from files.
"""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path

from vllm_compat_patches.affinity import settings, sysfs

_PCI_MODEL = "0xd500"


def _folders(package: str) -> list[str]:
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return []
    return list((spec and spec.submodule_search_locations) or ())


def _ascend_build() -> str | None:
    """The chip that vllm-ascend was built for, which is what turns its own emulation on."""
    for folder in _folders("vllm_ascend"):
        try:
            text = Path(folder, "_build_info.py").read_text(errors="replace")
        except OSError:
            continue
        if match := re.search(r"^__(?:device_type|soc_version)__\s*=(.*)", text, re.MULTILINE):
            return match[1]
    return None


def is_310p() -> bool:
    if build := _ascend_build():
        return "310P" in build.upper()
    return bool(_folders("torch_npu")) and _PCI_MODEL in sysfs.npu_models(settings.root()).values()
