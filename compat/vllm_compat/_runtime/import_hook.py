"""Calling back when a module has finished importing.

wrapt's post-import hooks fire once and are then discarded, also when they raise, and they fire at
once on a half-imported module. A retry or a reload would then run unpatched, so these stay armed.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from vllm_compat._declare.gates import is_importing, spec_of


def last_import() -> object:
    """Changes whenever a module begins or is done: either puts it last in ``sys.modules``."""
    try:
        return len(sys.modules), next(reversed(sys.modules))
    except RuntimeError:  # Another thread is importing.
        return object()


class Watcher:
    """A meta-path finder that calls ``on_import(name)`` after each run of a watched module."""

    def __init__(self, on_import: Callable[[str], None]) -> None:
        self.names: set[str] = set()
        #: The top-level packages of which every module is watched. ``vllm_*`` is all plugins.
        self.packages: set[str] = set()
        self._on_import = on_import
        self._searching = threading.local()
        self._awaited_as_of: object = None
        # Modules whose import a patch failed. A retry gets the same module, because running a
        # body twice registers its torch ops twice.
        self._parked: dict[str, ModuleType] = {}

    def arm(self) -> None:
        """Go to the front, also of finders that were put there since."""
        if not sys.meta_path or sys.meta_path[0] is not self:
            sys.meta_path = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def disarm(self) -> None:
        self.names.clear()
        self.packages.clear()
        self._awaited_as_of = None
        if not self._parked:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def watches_package_of(self, name: str) -> bool:
        root = name.partition(".")[0]
        if root.startswith("vllm_compat"):
            return False
        return root in self.packages or (root.startswith("vllm_") and "vllm_*" in self.packages)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not (name in self.names or name in self._parked or self.watches_package_of(name)):
            return None
        searching = vars(self._searching)
        if name in searching:  # Another finder that delegates has come back to this one.
            return None
        searching[name] = True
        try:
            for finder in sys.meta_path:
                spec = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
                if spec:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec, self)  # type: ignore[assignment]
                    return spec
        finally:
            del searching[name]
        return None

    def await_running(self, name: str) -> None:
        """Call back at the end of an import that began before it was watched."""
        spec = spec_of(name)
        if spec is None or not is_importing(name) or getattr(spec, "_vcompat_hooked", False):
            return
        spec._vcompat_hooked = self
        spec.__class__ = _reporting(spec.__class__)

    def await_all_running(self) -> None:
        now = last_import()
        if now != self._awaited_as_of:  # Every waiting patch asks, and there are 5,000 modules.
            for name in filter(is_importing, list(sys.modules)):
                self.await_running(name)
            self._awaited_as_of = now

    def finish(self, spec: Any) -> None:
        """Run the callback. If it raises, the import fails and the module is parked."""
        name = spec.name
        module = sys.modules.get(name)
        if module is None or getattr(module, "__name__", "") == "__main__":
            return
        # Python binds the submodule only later, but code that the callback imports may use it.
        package, _, child = name.rpartition(".")
        siblings = getattr(sys.modules.get(package), "__dict__", {})
        bound = child not in siblings
        if bound:
            siblings[child] = module
        spec._vcompat_ran = threading.get_ident()
        first_run = getattr(spec, "_initializing", False)
        try:
            with _forgiving_deadlocks(name):
                self._on_import(name)
        except BaseException:
            if first_run:
                self._parked[name] = sys.modules.pop(name, module)
                if bound:
                    siblings.pop(child, None)
            raise
        spec._vcompat_ran = True


@contextlib.contextmanager
def _forgiving_deadlocks(name: str) -> Iterator[None]:
    """Let a thread that would deadlock on this module's lock have the module, whose body has run.

    Patch code imports while that lock is held, and so closes circles that upstream does not have.
    The ``import`` statement puts up with a circle between threads, but ``import_module`` raises.
    """
    bootstrap: Any = sys.modules["_frozen_importlib"]
    lock = bootstrap._get_module_lock(name)
    kind = type(lock)
    without_it: list[int] = []

    def acquire() -> None:
        try:
            kind.acquire(lock)
        except bootstrap._DeadlockError:
            without_it.append(threading.get_ident())

    def release() -> None:
        if threading.get_ident() in without_it:
            without_it.remove(threading.get_ident())
        else:
            kind.release(lock)

    lock.acquire, lock.release = acquire, release
    try:
        yield
    finally:
        vars(lock).pop("acquire", None)  # `release` stays for those who are still inside.


class _Loader:
    """Stands in for a spec's loader until the module runs, and then steps out of the way."""

    def __init__(self, spec: ModuleSpec, watcher: Watcher) -> None:
        self._spec: Any = spec
        self._loader: Any = spec.loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        module: ModuleType | None = self._watcher._parked.get(spec.name)
        return module or self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        spec = self._spec
        spec.loader = module.__loader__ = self._loader
        spec._vcompat_hooked = True
        if self._watcher._parked.pop(spec.name, None) is not module:
            self._loader.exec_module(module)
        self._watcher.finish(spec)


@cache
def _reporting(base: type) -> type:
    """A spec class that notices importlib's last step, ``spec._initializing = False``."""

    def __setattr__(spec: Any, name: str, value: object) -> None:
        try:
            if name == "_initializing" and not value:
                spec.__class__ = base
                vars(spec).pop("_vcompat_hooked").finish(spec)
        finally:
            object.__setattr__(spec, name, value)

    return type(base.__name__, (base,), {"__setattr__": __setattr__})


class _Token:
    pass


def after_return(frame: FrameType, callback: Callable[[], None]) -> None:
    """Call back when a call that is already running ends, by leaving a token in its frame."""
    if "vllm-compat token" not in frame.f_locals:
        token = frame.f_locals["vllm-compat token"] = _Token()
        weakref.finalize(token, callback).atexit = False
