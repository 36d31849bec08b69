"""Ascend's two variables for choosing devices."""

from __future__ import annotations

import os
import re

from vllm_compat_patches.affinity.cpulist import parse_list
from vllm_compat_patches.affinity.settings import MAX_DEVICES

LOGICAL = "ASCEND_RT_VISIBLE_DEVICES"
PHYSICAL = "ASCEND_VISIBLE_DEVICES"


def logical_ids(warnings: list[str]) -> list[int] | None:
    """The devices that the process numbers from zero. None if unset; empty means no device."""
    text = os.environ.get(LOGICAL)
    if text is None:
        return None
    # torch_npu stops reading at the first other character, a space included.
    usable = re.split(r"[^0-9,]", text, maxsplit=1)[0]
    words = [word for word in usable.split(",") if word]
    ids = list(dict.fromkeys(int(w) for w in words if len(w) < 10 and int(w) < MAX_DEVICES))
    if usable != text or len(ids) != len(words):
        warnings.append(f"{LOGICAL}={text[:40]!r} is read as {ids[:16]}")
    return ids


def physical_ids(warnings: list[str]) -> list[int] | None:
    """The host's devices that the container runtime was asked for. None if that is not known."""
    text = os.environ.get(PHYSICAL, "")
    try:
        return sorted(number for number in parse_list(text) if number < MAX_DEVICES) or None
    except ValueError as error:
        warnings.append(f"{PHYSICAL} is ignored: {error}")
        return None
