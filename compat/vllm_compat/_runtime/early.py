"""Starting before vLLM's first line, where no plugin can. ``vllm_compat.pth`` leads here."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from vllm_compat import _settings

_searching = False


def find_vllm(finder: object) -> ModuleSpec | None:
    """vLLM's own spec, made to start the runtime first. Looking for vLLM starts nothing."""
    global _searching
    if _searching or "vllm" in sys.modules or not _settings.vllm_loads_us():
        return None
    _searching = True  # Finders run under Python's import lock.
    try:
        spec = find_spec("vllm")
    finally:
        _searching = False
    if spec is not None and spec.loader is not None:
        spec.loader = _Starter(spec.loader, finder)  # type: ignore[assignment]
    return spec


class _Starter:
    def __init__(self, loader: object, finder: object) -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Import vLLM afresh. Python hands on whatever is in ``sys.modules`` afterwards."""
        sys.modules.pop("vllm", None)
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self._finder]
        from vllm_compat._runtime.session import start

        start(raises=False)  # A failure is raised when vLLM loads its plugins.
        vars(module).update(vars(import_module("vllm")))
