"""Judging removal conditions on live objects, where source cannot decide."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from packaging.version import Version

from vllm_compat._declare.gates import is_importing
from vllm_compat._declare.target import Target
from vllm_compat._runtime.building import AttributeParts, Refusal
from vllm_compat._runtime.owners import foreign_owner
from vllm_compat._runtime.slot import ABSENT, Slot, locate, lookup

_UNKNOWN = object()


class LoadedModules:
    """An `Upstream` over the modules that are imported, with every patch looked through."""

    def __init__(self, version: Callable[[str], Version | None], slots: Iterable[Slot]) -> None:
        self.version = version
        self._slots = slots

    def _original(self, target: Target) -> Any:
        if target.module not in sys.modules or is_importing(target.module):
            return _UNKNOWN
        if not target.path:
            return sys.modules[target.module]
        try:
            value, _ = lookup(*locate(target))
        except Refusal:
            return _UNKNOWN
        value = next((slot.pristine for slot in self._slots if slot.installed is value), value)
        return _UNKNOWN if foreign_owner(value, target.module) else AttributeParts.of(value).inner

    def exists(self, target: Target) -> bool | None:
        value = self._original(target)
        return None if value is _UNKNOWN else value is not ABSENT

    def parameters(self, target: Target) -> Sequence[str] | None:
        try:
            return list(inspect.signature(self._original(target)).parameters)
        except (TypeError, ValueError):
            return None

    def source(self, target: Target) -> None:
        return None
