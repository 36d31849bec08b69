"""The folder in which processes leave their status.

It lies where other users can write, so no link is ever followed to it or within it. It is opened
once and checked through that handle, which leaves no moment for swapping it.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from vllm_compat import _settings

MAX_RECORD_BYTES = 4 << 20


def candidates() -> list[Path]:
    """Where records may be. Not TMPDIR: a server and an operator's shell rarely share it."""
    if chosen := os.environ.get(_settings.STATE_DIR):
        return [Path(chosen)]
    return [Path(base, f"vllm-compat-{os.getuid()}") for base in ("/tmp", "/dev/shm")]


class StateFolder:
    """An open folder that only this user can write to."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def names(self, prefix: str) -> list[str]:
        return sorted(name for name in os.listdir(self._handle) if name.startswith(prefix))

    def read(self, name: str) -> tuple[bytes, float]:
        """A plain file's contents, and when it was last written or touched."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # A pipe must not make us wait.
        handle = os.open(name, flags, dir_fd=self._handle)
        try:
            info = os.fstat(handle)
            if not stat.S_ISREG(info.st_mode) or info.st_size > MAX_RECORD_BYTES:
                raise OSError(f"{name} is no status record")
            return os.read(handle, info.st_size), info.st_mtime
        finally:
            os.close(handle)

    def write(self, name: str, text: str) -> None:
        draft, flags = f"{name}.draft", os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self.delete(draft)
        try:
            with open(os.open(draft, flags, 0o600, dir_fd=self._handle), "w") as file:
                file.write(text)
            os.replace(draft, name, src_dir_fd=self._handle, dst_dir_fd=self._handle)
        except OSError:
            self.delete(draft)
            raise

    def touch(self, name: str) -> None:
        os.utime(name, dir_fd=self._handle, follow_symlinks=False)

    def delete(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=self._handle)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[StateFolder]:
    """Raises OSError unless it is a real folder that nobody else can write to."""
    handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        info = os.fstat(handle)
        if info.st_uid != os.getuid() or info.st_mode & 0o022:
            raise PermissionError(f"others can write to {path}")
        yield StateFolder(handle)
    finally:
        os.close(handle)


def objection(path: Path) -> str | None:
    """Why what is at this path cannot be used, and the way out."""
    try:
        with opened(path):
            return None
    except OSError:
        if os.path.islink(path):
            return (
                "it is a symbolic link, which is never followed. Remove it, or set "
                f"{_settings.STATE_DIR} to a real folder"
            )
        if os.path.exists(path):
            return (
                "it must be a folder of yours that others cannot write to. Use chmod 700, or set "
                f"{_settings.STATE_DIR}"
            )
        return None
