"""Recognising an Ascend 310P.

The question comes up while torch is half imported, and torch_npu fails to import without CANN, so
the answer is read from files.
"""

from __future__ import annotations

import re

from vllm_compat_patches._vendors import ascend_source, folders_of
from vllm_compat_patches.affinity import settings, sysfs

_PCI_MODEL = "0xd500"
_BUILT_FOR = re.compile(r"^__(?:device_type|soc_version)__\s*=(.*)", re.MULTILINE)


def is_310p() -> bool:
    """By the chip that vllm-ascend was built for, which is what turns its own emulation on."""
    if build := _BUILT_FOR.search(ascend_source("_build_info.py")):
        return "310P" in build[1].upper()
    if not folders_of("torch_npu"):
        return False
    return _PCI_MODEL in sysfs.npu_models(settings.root()).values()
