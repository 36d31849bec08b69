"""An opened source, and the progress of opening it."""

from __future__ import annotations

import hashlib
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from packaging.version import Version

from vllm_compat._declare.versions import MAX_LENGTH
from vllm_compat._fetch import tree

_SECONDS_BETWEEN_REPORTS = 3.0


@dataclass(frozen=True)
class Source:
    #: The folder that imports start from: ``root / "vllm" / "envs.py"``. Treat it as read-only.
    root: Path
    dist: str
    version: str | None
    #: What to call it in output: the version, or the path as it was given.
    label: str
    #: Where `root` is shared with other distributions, the names in it that belong to this one.
    packages: tuple[str, ...] = ()
    #: The size of the wheel or sdist, and how much crossed the network when it was fetched.
    archive_bytes: int = 0
    fetched_bytes: int = 0
    #: The project's folder, where `root` is only its ``src``.
    project: Path | None = None
    #: Of the files, where they cannot change: in the cache.
    digest: str | None = None

    @property
    def folder(self) -> Path:
        """The folder that holds all of the source."""
        return self.project or self.root

    @property
    def tops(self) -> list[Path]:
        """The folders and files that belong to the source."""
        return [self.root / package for package in self.packages] or [self.folder]

    def content_key(self) -> str:
        """A file name that stands for the version and for every ``.py``, ``.pyi`` and diff.

        It is stored with what is cached. For any other source, each call reads the files.
        """
        digest = self.digest or tree.digest(self.root, self.tops)
        return hashlib.sha256(f"{self.dist} {self.version} {digest}".encode()).hexdigest()[:32]


def parse_version(text: str) -> Version | None:
    try:
        return Version(text) if len(text) <= MAX_LENGTH else None
    except ValueError:
        return None


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"


class Progress:
    """Whole lines, so that parallel downloads stay readable in a terminal and in a CI log."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream
        self._cancelled = False
        self._writing = threading.Lock()
        self._last = time.monotonic()

    def say(self, message: str) -> None:
        self._last = time.monotonic()
        with self._writing:
            if self._stream and not self._cancelled:
                print(message, file=self._stream, flush=True)

    def tick(self, message: str) -> None:
        """Report on long work now and then, and stop it once it is cancelled."""
        self.stop_if_cancelled()
        if time.monotonic() - self._last > _SECONDS_BETWEEN_REPORTS:
            self.say(message)

    def cancel(self) -> None:
        with self._writing:  # A daemon thread that is printing at exit aborts the interpreter.
            self._cancelled = True

    def stop_if_cancelled(self) -> None:
        if self._cancelled:
            raise CancelledError
