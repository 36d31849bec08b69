"""The dispatch key of a platform that sets none."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from vllm_compat import current_platform
from vllm_compat_patches._vendors import folders_of

_UNNAMED_BACKEND = "privateuseone"


def _is_private_device(device_type: str) -> bool:
    """Whether torch keeps this device in its one slot for third parties, or is yet to."""
    torch = sys.modules["torch"]  # vLLM's platform interface has imported it.
    backend = torch._C._get_privateuse1_backend_name()
    try:
        torch.device(device_type)
    except RuntimeError:
        # The vendor's library may not be imported yet. A device that has none, and is only a name,
        # is driven with CPU tensors, for which "CPU" is the right key.
        has_library = device_type == "npu" or bool(folders_of(f"torch_{device_type}"))
        return has_library and bool(backend == _UNNAMED_BACKEND)
    return bool(backend == device_type)


def _needs_private_key(platform: Any) -> bool:
    """For a platform, or its class."""
    device_type = getattr(platform, "device_type", None)
    return (
        getattr(getattr(platform, "_enum", None), "name", None) == "OOT"
        and isinstance(device_type, str)
        and _is_private_device(device_type)
    )


class DefaultKey:
    """Stands for ``Platform.dispatch_key``, and answers for the subclass that it is read from."""

    def __init__(self, fallback: str) -> None:
        self._fallback = fallback

    def __get__(self, instance: object, owner: type) -> str:
        platform = owner if instance is None else instance
        return "PrivateUse1" if _needs_private_key(platform) else self._fallback


def _heirs(parent: Any) -> Iterator[type]:
    """The classes that take their dispatch key from `parent`."""
    for child in parent.__subclasses__():
        if "dispatch_key" not in vars(child):
            yield child
            yield from _heirs(child)


def inherits_wrong_key() -> bool:
    """Asked again the moment vLLM has chosen its platform, so before anything reads the key."""
    platform = current_platform()
    base = sys.modules["vllm.platforms.interface"].Platform
    return type(platform) in _heirs(base) and _needs_private_key(platform)
