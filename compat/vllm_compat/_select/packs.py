"""Finding packs and the patches in them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType

from vllm_compat import _settings
from vllm_compat._declare.gates import is_importing_here
from vllm_compat._declare.patch import Patch, declared_in
from vllm_compat._errors import DeclarationError, PatchError

ENTRY_POINT_GROUP = "vllm_compat.packs"
_DECLARATIONS = (
    re.compile(rb"Patch\((?<!\wPatch\()"),
    re.compile(rb"\.(?:wrap|replace|replace_kernel|add)\(\s*f?['\"][\w.{}]+:[\w{]"),
    re.compile(rb"\.edit\([^()]*\b(?:old|new)\s*="),
    re.compile(rb"\.diff\([^()]*\.(?:patch|diff)['\"]"),
    re.compile(rb"remove_when\s*="),
)


@dataclass(frozen=True, eq=False)
class Pack:
    name: str
    #: The package's folder, or the module's file. None for a module that has no file.
    path: Path | None
    patches: tuple[Patch, ...]

    @property
    def lock_path(self) -> Path | None:
        """Where the pack's lock file is, or would be written."""
        if self.path is None:
            return None
        if self.path.is_dir():
            return self.path / "vllm_compat.lock.json"
        return self.path.with_suffix(".lock.json")


def known_packs() -> dict[str, set[str]]:
    """Each pack, with the names it goes by: the installed, those in VCOMPAT_PACKS, the diffs."""
    entries = (
        entry
        for distribution in metadata.distributions()
        # Half the time of `entry_points()`, which parses those of 200 other distributions.
        if ENTRY_POINT_GROUP in (distribution.read_text("entry_points.txt") or "")
        for entry in distribution.entry_points.select(group=ENTRY_POINT_GROUP)
    )
    packs: dict[str, set[str]] = {}
    for module, name in sorted((entry.module, entry.name) for entry in entries):
        packs.setdefault(module, {module}).add(name)
    for module in _settings.words(_settings.PACKS):
        packs.setdefault(module, {module})
    if _settings.words(_settings.DIFFS):
        packs[_settings.DIFFS] = {_settings.DIFFS}
    return packs


def pack_names() -> list[str]:
    """The known packs, but for those that ``VCOMPAT_DISABLE=pack:NAME`` leaves out."""
    patterns, wanted = _settings.disabled_packs(), []
    for pack, names in known_packs().items():
        if not any(_settings.matches(pattern, name) for pattern in patterns for name in names):
            wanted.append(pack)
    return wanted


class StillImporting(PatchError):
    """A module of the pack has itself set off the loading of packs, and is not complete yet."""

    def __init__(self, module: str) -> None:
        super().__init__(f"The pack's module {module} is still being imported. Try again after.")
        self.module = module


def _modules(name: str) -> Iterator[ModuleType]:
    """The pack, and those of its modules whose text declares a patch.

    The others stay unloaded until a patch applies, so they may import torch and vLLM.
    """
    names = [name]
    for module_name in names:
        if is_importing_here(module_name):
            raise StillImporting(module_name)
        module = import_module(module_name)
        yield module
        for folder in getattr(module, "__path__", ()) if module_name == name else ():
            for file in python_files(folder):
                parts = file[len(folder) + 1 :].removesuffix(".py").split(os.sep)
                with open(file, "rb") as source:
                    declares = _declares(source.read())
                if declares and parts != ["__init__"] and parts[-1] != "__main__":
                    names.append(".".join([name, *parts]).removesuffix(".__init__"))


def python_files(folder: str | Path) -> list[str]:
    """The files that could be imported: no editor's lock, such as ``.#x.py``, and no ``._x.py``."""
    found = []
    for at, folders, files in os.walk(folder):
        folders[:] = filter(str.isidentifier, folders)
        for name in files:
            if name.endswith(".py") and name[:-3].isidentifier():
                found.append(os.path.join(at, name))
    return sorted(filter(os.path.isfile, found))


def _declares(text: bytes) -> bool:
    # Each pattern starts with plain text, which the search skips to quickly.
    return any(pattern.search(text) for pattern in _DECLARATIONS)


def _held(module: ModuleType) -> list[Patch]:
    found: list[object] = [*declared_in(vars(module))]
    for value in list(vars(module).values()):  # It may also re-export those of other modules.
        found += value if type(value) in (list, tuple) else [value]
    return [value for value in found if issubclass(type(value), Patch)]  # type: ignore[misc]


def load_pack(name: str) -> Pack:
    if name == _settings.DIFFS:
        from vllm_compat._select.diff_pack import diff_patches

        return Pack(name, None, diff_patches())
    try:
        modules = list(_modules(name))
    except StillImporting:
        raise
    except (Exception, SystemExit) as error:
        raise PatchError(
            f"The pack '{name}' does not load: {type(error).__name__}: {str(error).rstrip('.')}. "
            f"Repair or install it, or take it out of {_settings.PACKS}. {_settings.DISABLE}="
            f"pack:{name} leaves it out, and {_settings.DISABLE}=all turns off all patching."
        ) from error
    patches = tuple(dict.fromkeys(patch for module in modules for patch in _held(module)))
    for patch in patches:
        if not patch.changes:
            raise PatchError(
                f"Patch {patch.id} in the pack '{name}' has no target. "
                "Give it one with wrap(), replace(), add(), edit() or diff()."
            )
    if not patches:
        raise PatchError(
            f"The pack '{name}' holds no Patch. Name the module or package that declares them."
        )
    top = modules[0]
    location = next(iter(getattr(top, "__path__", ())), None) or getattr(top, "__file__", None)
    return Pack(name, Path(location) if location else None, patches)


def without_repeats(packs: Sequence[Pack]) -> list[Pack]:
    """Keep a patch that two packs hold in the first one, and refuse two patches with one id."""
    seen: dict[str, Patch] = {}
    result = []
    for pack in packs:
        own = []
        for patch in pack.patches:
            other = seen.get(patch.id)
            if other is None:
                seen[patch.id] = patch
                own.append(patch)
            elif other is not patch and not _settings.names(_settings.DISABLE, patch.id):
                raise DeclarationError(
                    f"Two patches have the id {patch.id}, in {other.module} and in "
                    f"{patch.module}. Rename one."
                )
        result.append(Pack(pack.name, pack.path, tuple(own)))
    return result


def load_packs(names: Sequence[str] | None = None) -> list[Pack]:
    """Load the named packs, or with no names every pack of this installation."""
    return without_repeats([load_pack(name) for name in dict.fromkeys(names or pack_names())])
