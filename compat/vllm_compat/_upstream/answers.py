"""One release's answers on disk, as JSON. Whatever is damaged or foreign is worked out anew."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

from vllm_compat._fetch import answers_folder

#: Each edit of a vLLM checkout makes a new file, and the oldest go.
_MAX_FILES = 300
_MAX_BYTES = 64 * 2**20
_SUFFIX = ".facts"


@cache
def source_digest(*packages: str) -> str:
    """Of our own code in these packages, as a checkout's version does not change with it."""
    versions = metadata.version("vllm-compat"), sys.version_info[:2]
    digest = hashlib.sha256(repr(versions).encode())
    for package in packages:
        for file in sorted((Path(__file__).parents[1] / package).rglob("[!.]*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


class Answers:
    """A line with a checksum, then a JSON object from each question to its answer."""

    def __init__(self, key: str) -> None:
        ours = source_digest("_resolve", "_upstream")
        self._name = hashlib.sha256(f"{key} {ours}".encode()).hexdigest()[:32]
        self._path = answers_folder() / f"{self._name}{_SUFFIX}"
        self._known = self._read()
        self._has_news = False

    def get(self, question: str) -> msgspec.Raw | None:
        return self._known.get(question)

    def put(self, question: str, answer: object) -> None:
        # Upstream's text can hold a lone surrogate, which JSON cannot.
        with contextlib.suppress(UnicodeEncodeError):
            self._known[question] = msgspec.Raw(msgspec.json.encode(answer))
            self._has_news = True

    def _checksum(self, body: bytes) -> bytes:
        """It covers the name too, so that a file copied from another release is foreign."""
        return hashlib.sha256(self._name.encode() + body).hexdigest().encode()

    def _read(self) -> dict[str, msgspec.Raw]:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            if self._path.is_file() and self._path.stat().st_size <= _MAX_BYTES:
                checksum, _, body = self._path.read_bytes().partition(b"\n")
                if checksum == self._checksum(body):
                    return msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        return {}

    def save(self) -> None:
        """A cache that cannot be written costs only time."""
        if not self._has_news:
            return
        self._has_news = False
        body = msgspec.json.encode(self._known)
        draft = self._path.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):
            try:
                draft.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._checksum(body) + b"\n" + body)
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)
            files = sorted(self._path.parent.glob(f"*{_SUFFIX}"), key=os.path.getmtime)
            for old in files[:-_MAX_FILES]:
                old.unlink()
