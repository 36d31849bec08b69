"""Writing a user's file in one step."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from vllm_compat._errors import CompatError


def write_whole(path: Path, data: bytes) -> None:
    """Whoever reads meanwhile gets the old file or the new one. A symlink and the mode stay."""
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
            path.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise CompatError(f"Cannot write {path}: {error.strerror}.") from error


def _replace(path: Path, data: bytes) -> None:
    # In a folder of our own, no link that someone has planted can lie under the draft's name.
    with tempfile.TemporaryDirectory(prefix=".vllm-compat-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(data)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
