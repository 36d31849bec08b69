"""The patches that VCOMPAT_DIFFS stands for."""

from __future__ import annotations

import os
import re
from pathlib import Path

from vllm_compat import _settings
from vllm_compat._declare.conditions import Condition, Upstream
from vllm_compat._declare.patch import Patch
from vllm_compat._declare.versions import VLLM
from vllm_compat._errors import PatchError

_SUFFIXES = (".patch", ".diff")


class _Merged(Condition):
    """The matcher tells when it is so, as for any diff. This only puts it in words."""

    def holds(self, upstream: Upstream, package: str = VLLM) -> bool:
        return False

    def __str__(self) -> str:
        return "the installed source has this change"


def _files(entry: str) -> list[Path]:
    path = Path(os.path.expanduser(entry)).absolute()
    try:
        if path.is_file():
            return [path]
        names = sorted(os.listdir(path))
    except OSError as error:
        raise PatchError(
            f"{_settings.DIFFS} names {path}: {error.strerror}. It has to be a file or a folder, "
            "on every node."
        ) from None
    # Hidden files are editors' locks and macOS's resource forks.
    return [path / name for name in names if name.lower().endswith(_SUFFIXES) and name[0] != "."]


def diff_patches() -> tuple[Patch, ...]:
    files: dict[str, Path] = {}
    for entry in _settings.words(_settings.DIFFS):
        for file in _files(entry):
            patch_id = f"diff.{re.sub(r'[^A-Za-z0-9._-]+', '-', file.stem)}"[:100]
            if files.setdefault(patch_id, file).resolve() != file.resolve():
                raise PatchError(
                    f"{files[patch_id]} and {file} would both be the patch {patch_id}. Rename one."
                )
    return tuple(_patch(patch_id, file) for patch_id, file in files.items())


def _patch(patch_id: str, file: Path) -> Patch:
    why = f"{_settings.DIFFS} names {file}."
    patch = Patch(patch_id, why=why, remove_when=_Merged(), required=True)
    patch.diff(file)
    patch.module, patch.file, patch.line = str(file), str(file), 1
    return patch
