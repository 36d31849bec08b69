"""A digest of the selected patches: equal wherever the same code and settings are in force."""

from __future__ import annotations

import dis
import hashlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType

from vllm_compat._declare.patch import Variant
from vllm_compat._declare.sources import Edit, SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._errors import DeclarationError
from vllm_compat._runtime.building import AttributeParts, is_a
from vllm_compat._runtime.owners import root_of
from vllm_compat._select.installation import package_folder
from vllm_compat._select.packs import Pack, python_files
from vllm_compat._select.selection import Selection

NONE = "none"
_LITERALS = (type(None), bool, int, float, bytes, tuple, list, dict)


def _hash(*parts: object) -> str:
    return hashlib.sha256(_plain(parts).encode()).hexdigest()[:12]


def _plain(value: object) -> str:
    """A repr that is the same in every process: sets in order, and no addresses."""
    if isinstance(value, dict):
        return _plain(list(value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        parts = map(_plain, value)
        return f"[{','.join(parts if isinstance(value, list | tuple) else sorted(parts))}]"
    text = repr(value)
    return type(value).__qualname__ if " at 0x" in text else text


def _file_of(module: str) -> Path | None:
    """Where a module lies, whether or not it has been imported."""
    root, *rest = module.split(".")
    folder = package_folder(root)
    bases = [folder.joinpath(*rest)] if folder else [Path(entry, root) for entry in sys.path]
    files = (file for base in bases for file in (base / "__init__.py", base.with_suffix(".py")))
    return next((file for file in files if file.is_file()), None)


def _imports(code: CodeType) -> Iterator[str]:
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        yield from (i.argval for i in dis.get_instructions(code) if i.opname == "IMPORT_NAME")


class Digests:
    """Digests by patch. Files are read once, so a later edit on disk changes nothing."""

    def __init__(self) -> None:
        self._files: dict[Path | None, str] = {None: ""}
        self._packs: dict[Pack, str] = {}
        self._modules: dict[str, str] = {}
        self._patches: dict[str, str] = {}

    def _of_file(self, path: Path | None) -> str:
        if path is not None and path not in self._files:
            content = path.read_bytes() if path.is_file() else b""
            self._files[path] = hashlib.sha256(content).hexdigest()
        return self._files[path]

    def _of_pack(self, pack: Pack) -> str:
        if pack not in self._packs:
            files = [Path(file) for file in python_files(pack.path)] if pack.path else []
            self._packs[pack] = _hash(self._of_file(pack.path), *map(self._of_file, files))
        return self._packs[pack]

    def _of_module(self, name: str) -> str:
        root = root_of(name)
        if not root or root in ("vllm", "torch") or root in sys.stdlib_module_names:
            return name  # vLLM's own key has their versions.
        if name not in self._modules:
            self._modules[name] = self._of_file(_file_of(name))
        return self._modules[name]

    def _of_variant(self, variant: Variant) -> list[object]:
        new = AttributeParts.of(variant.implementation).inner
        parts: list[object] = [variant.action, str(variant.target), str(variant.versions)]
        if is_a(new, Target):
            return [*parts, str(new), self._of_module(new.module)]
        if is_a(new, *_LITERALS):
            return [*parts, new]
        code = getattr(new, "__code__", None)
        if code is None:
            return [*parts, _plain(new), self._of_module(getattr(new, "__module__", ""))]
        return [
            *parts,
            self._of_file(Path(code.co_filename)),
            *map(self._of_module, _imports(code)),
        ]

    def _of_edit(self, edit: SourceChange) -> object:
        if isinstance(edit, Edit):
            return str(edit.target), edit.old, edit.new
        from vllm_compat._resolve.diffs import read_diff

        try:  # What it does, so that a copy with other line endings or another header is the same.
            files = read_diff(edit).files
        except DeclarationError:
            return None
        return [(f.source, f.target, [(h.old_start, h.lines) for h in f.hunks]) for f in files]

    def of_patch(self, selection: Selection) -> str:
        patch = selection.patch
        if patch.id not in self._patches:
            try:
                settings = patch.parameters() if patch.parameters else None
            except Exception as error:  # The patch itself reports a bad setting, when it applies.
                settings = repr(error)
            variants = [
                *map(self._of_variant, selection.variants),
                *map(self._of_edit, selection.edits),
            ]
            source = self._of_pack(selection.pack)
            self._patches[patch.id] = _hash(patch.id, patch.order, source, variants, settings)
        return self._patches[patch.id]

    def of_all(self, selections: Iterable[Selection]) -> str:
        each = sorted(map(self.of_patch, selections))
        return _hash(*each) if each else NONE
