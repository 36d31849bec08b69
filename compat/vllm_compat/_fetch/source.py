"""An opened source, and the progress of opening it."""

from __future__ import annotations

import threading
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from packaging.version import Version

from vllm_compat._declare.versions import MAX_LENGTH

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
