"""Running modules from edited text, and knowing which text each module runs.

This outlives a session, since what a module has run cannot always be taken back.
"""

from __future__ import annotations

import _imp
import contextlib
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from vllm_compat._declare.gates import is_importing, spec_of
from vllm_compat._declare.sources import SourceChange
from vllm_compat._resolve.bytecode import compile_cached
from vllm_compat._runtime import shown_source
from vllm_compat._runtime.building import Refusal

if TYPE_CHECKING:
    from vllm_compat._resolve.edits import EditedFile


class Edition(NamedTuple):
    """One text of a module, and the patches that made it."""

    file: EditedFile
    patches: Mapping[str, Sequence[SourceChange]]


class Unswappable(Refusal):
    def __init__(self, module: str, cause: str) -> None:
        super().__init__(cause)
        self.module = module


def spec_in_use(name: str) -> Any:
    """A module's spec once its body has begun to run, be it as ``python -m``."""
    main = spec_of("__main__")
    return spec_of(name) or (main if getattr(main, "name", None) == name else None)


def running(name: str) -> Edition | None:
    """None for a module that runs as it was installed, or is not loaded."""
    return getattr(spec_in_use(name), "_vcompat_edition", None)


def _code(spec: Any, edition: Edition | None) -> Any:
    if edition is None or edition.file.after is None:
        return SourceFileLoader(spec.name, spec.origin).get_code(spec.name)
    code = compile_cached(edition.file.path, edition.file.after)
    # As Python does for a .pyc that has moved.
    _imp._fix_co_filename(code, spec.origin)  # type: ignore[attr-defined]
    return code


def _folder(name: str, path: Sequence[str]) -> ModuleSpec:
    """A diff may create a module in a new folder that has no ``__init__.py``."""
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(Path(next(iter(path)), name.rpartition(".")[2]))]
    return PathFinder.find_spec(name, path) or spec


class Editions:
    """A meta-path finder. It stands last but for Python's own, so other hooks wrap its loader."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.wanted: dict[str, Edition] = {}
        #: Modules that may be wanted once a gate has been asked, and whom to call before they run.
        self.undecided: set[str] = set()
        self.before_import: Callable[[str], None] = lambda name: None
        #: The file of each module that has been given another text.
        self.files: dict[str, str] = {}
        self._above_created: set[str] = set()

    def want(self, wanted: dict[str, Edition], undecided: set[str]) -> None:
        self.wanted, self.undecided = wanted, undecided
        created = [name for name, edition in wanted.items() if edition.file.before is None]
        self._above_created = {
            n.rsplit(".", up + 1)[0] for n in created for up in range(n.count("."))
        }
        others = [finder for finder in sys.meta_path if finder is not self]
        is_needed = bool(wanted or undecided)
        if is_needed != (len(others) < len(sys.meta_path)):
            at = others.index(PathFinder) if PathFinder in others else len(others)
            sys.meta_path = [*others[:at], self, *others[at:]] if is_needed else others

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.wanted and name not in self.undecided:
            return _folder(name, path) if path and name in self._above_created else None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None and name in self.undecided:
            self.before_import(name)
        edition = self.wanted.get(name)
        if edition and edition.file.after is None:
            raise ModuleNotFoundError(f"No module named '{name}': a diff deletes it", name=name)
        if edition and edition.file.before is None and path:
            last = name.rpartition(".")[2]
            is_package = edition.file.path.endswith("/__init__.py")
            file = Path(next(iter(path)), f"{last}/__init__.py" if is_package else f"{last}.py")
            spec = spec_from_file_location(name, file)
        if spec is not None and type(spec.loader) is SourceFileLoader:
            spec.loader = _EditedLoader(spec, self)
        return spec

    def texts(self, name: str) -> tuple[str | None, str | None]:
        """The text that a loaded module runs, and the one that it should."""
        now, then = running(name), self.wanted.get(name)
        either = now or then
        installed = either.file.before if either else None
        return now.file.after if now else installed, then.file.after if then else installed

    def align(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Give loaded modules their wanted texts, all or none. Returns warnings, by module.

        One that is still importing is only vetted, and has to be named again when it is done.
        """
        behind = [name for name in names if len(set(self.texts(name))) > 1]
        cautions = self._swap(behind) if behind else {}
        for name in names:
            spec = spec_in_use(name)
            if spec is not None and len(set(self.texts(name))) == 1:
                spec._vcompat_edition = self.wanted.get(name)
        return cautions

    def _swap(self, names: list[str]) -> dict[str, list[str]]:
        from vllm_compat._runtime import hotswap

        for name in names:
            if not hotswap.only_bodies_differ(*self.texts(name)):
                raise Unswappable(name, "the change lies outside the bodies of its functions")
        done = [name for name in names if not is_importing(name)]
        if not done:
            return {}
        objects, swaps = hotswap.Objects(), {}
        for name in done:
            spec, edition = spec_in_use(name), self.wanted.get(name)
            if spec is None or not str(spec.origin).endswith(".py"):
                raise Unswappable(name, "it did not come from its file")
            namespace = vars(sys.modules.get(name) or sys.modules["__main__"])
            try:
                old = getattr(spec, "_vcompat_code", None) or _code(spec, None)
                text = self.texts(name)[1] or ""
                swaps[name] = hotswap.Swap(namespace, old, _code(spec, edition), text, objects)
            except (Refusal, OSError, SyntaxError) as error:
                raise Unswappable(name, str(error)) from None
        for name, swap in swaps.items():
            self.note(spec_in_use(name), self.wanted.get(name), swap.code)
            swap.commit()
        return {name: list(swap.cautions()) for name, swap in swaps.items()}

    def note(self, spec: Any, edition: Edition | None, code: CodeType | None) -> None:
        spec._vcompat_edition, spec._vcompat_code = edition, code
        self.files[spec.name] = spec.origin
        shown_source.show(spec.origin, edition.file.after if edition else None)

    def forget_unloaded(self) -> None:
        for name in [name for name in self.files if running(name) is None]:
            shown_source.show(self.files.pop(name), None)


class _EditedLoader(SourceFileLoader):
    """Neither reads nor writes the ``.pyc`` of a module that is edited."""

    def __init__(self, spec: ModuleSpec, editions: Editions) -> None:
        super().__init__(spec.name, str(spec.origin))
        self._spec, self._editions = spec, editions
        self._has_run = False

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        """Ask the gates now: their imports are safe only while this module is not half there."""
        if self.name in sys.modules or self.name not in self._editions.undecided:
            return None
        self._editions.before_import(self.name)
        module = sys.modules.get(self.name)  # A gate may have imported it.
        if module is not None:
            vars(spec).update({k: v for k, v in vars(module.__spec__).items() if "vcompat" in k})
            self._has_run = True
        return module

    def exec_module(self, module: ModuleType) -> None:
        if self._has_run:
            self._has_run = False
            return
        super().exec_module(module)
        if running(self.name) and self.name not in self._editions.wanted:  # Reverted meanwhile.
            vars(self._spec)["_vcompat_ran"] = threading.get_ident()
            with self._editions.lock, contextlib.suppress(Unswappable):
                self._editions.align([self.name])

    def get_code(self, fullname: str) -> CodeType | None:
        with self._editions.lock:
            edition = self._editions.wanted.get(fullname)
            if edition is not None and edition.file.after is not None:
                code: CodeType = _code(self._spec, edition)
                self._editions.note(self._spec, edition, code)
                return code
        return super().get_code(fullname)

    def get_source(self, fullname: str) -> str | None:
        text = shown_source.text_of(self.path)
        return super().get_source(fullname) if text is None else text


editions = Editions()
