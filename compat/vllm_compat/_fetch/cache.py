"""Extracted sources on disk.

An entry is built aside under a lock and then renamed into place, so it is either whole or absent,
and reading it needs no lock.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_version
from packaging.version import Version

from vllm_compat._errors import CompatError
from vllm_compat._fetch import tree
from vllm_compat._fetch.source import Progress, Source

VARIABLE = "VCOMPAT_CACHE"
FORMAT = 1
_RECORD = "source.json"
_LOGIN = re.compile(r"(?<=://)[^/]*@")
_FIELDS = ("dist", "version", "label", "archive_bytes", "fetched_bytes")


def folder() -> Path:
    """A sub-folder of our own, so that clearing it is safe wherever the variable points."""
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).expanduser().absolute() / f"sources-v{FORMAT}"
    from platformdirs import user_cache_path

    return user_cache_path("vllm-compat") / f"sources-v{FORMAT}"


def answers_folder() -> Path:
    """Where to keep what was worked out about a source, by its `content_key`. May not exist."""
    return folder() / "answers"


def size_of(*folders: Path) -> int:
    total = 0
    for top in folders:
        for path in top.rglob("*"):
            with suppress(FileNotFoundError):  # Another run may be at work there.
                total += path.stat().st_size if path.is_file() else 0
    return total


@dataclass(frozen=True)
class CachedSource:
    key: str

    @property
    def path(self) -> Path:
        return folder() / "ready" / self.key

    @property
    def _scratch(self) -> Path:
        return folder() / "partial" / self.key

    def load(self) -> Source | None:
        """None also for an entry that something else has damaged, so that it is built again.

        An entry without a digest is from when only ``.py`` files and metadata were kept.
        """
        try:
            record = json.loads((self.path / _RECORD).read_bytes())
            root, files = self.path / record["root"], self.path / "files"
            if record["format"] != FORMAT or not root.is_dir():
                return None
            return Source(
                root,
                project=None if root == files else files,
                digest=record.get("digest"),
                **{field: record[field] for field in _FIELDS},
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def ensure(self, build: Callable[[Path], Source], progress: Progress) -> Source:
        """Load the entry. If it is absent or old, first call `build` with a folder to create."""
        source = self.load()
        if source and source.digest:
            return source
        try:
            with self._held(progress):
                source = self.load()
                if source and source.digest:
                    return source
                self._fill(build)
        except OSError as error:
            raise CompatError(
                f"Cannot fill the cache in {folder()}: {error}. "
                f"Make room there, or set {VARIABLE} to a folder that you can write to."
            ) from error
        return self.ensure(build, progress)

    def _fill(self, build: Callable[[Path], Source]) -> None:
        draft = self._scratch / "new"
        draft.mkdir(parents=True)
        built = build(draft / "files")
        record = {field: getattr(built, field) for field in _FIELDS}
        record["format"] = FORMAT
        record["root"] = built.root.relative_to(draft).as_posix()
        record["digest"] = tree.digest(built.root, built.tops)
        (draft / _RECORD).write_text(json.dumps(record))
        self.path.parent.mkdir(exist_ok=True)
        self._discard()
        draft.rename(self.path)

    def size(self) -> int:
        return size_of(self.path, self._scratch)

    def remove(self, progress: Progress) -> None:
        with self._held(progress):
            self._discard()

    def _discard(self) -> None:
        """The files are deleted when the lock is released."""
        if self.path.exists():
            self._scratch.mkdir(parents=True, exist_ok=True)
            self.path.rename(self._scratch / "old")

    @contextmanager
    def _held(self, progress: Progress) -> Iterator[None]:
        from filelock import FileLock, Timeout

        (folder() / "locks").mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder() / "locks" / self.key)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.2)
            except Timeout:
                progress.tick(f"Waiting for another run that is fetching {self.key}")
        try:
            shutil.rmtree(self._scratch, ignore_errors=True)  # Left by a run that was killed.
            yield
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
            lock.release()


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def release_entry(
    dist: str, version: Version, route: Sequence[str | None], sdist: bool = False
) -> CachedSource:
    """Kept apart by the indexes' URLs: a vendor's can hold other code under the same version."""
    urls = [url and _LOGIN.sub("", url).rstrip("/") for url in route]  # Logins rotate.
    key = f"{dist}-{canonicalize_version(version)}-{_digest(*urls)}"
    return CachedSource(f"{key}-sdist" if sdist else key)


def file_entry(path: Path) -> CachedSource:
    info = path.stat()
    identity = (str(path.resolve()), info.st_size, info.st_mtime_ns, info.st_ctime_ns)
    return CachedSource(f"file-{_digest(*identity)}")


def entries() -> list[CachedSource]:
    """Every entry, including what interrupted runs left behind."""
    keys = {path.name for state in ("ready", "partial") for path in folder().glob(f"{state}/*")}
    return [CachedSource(key) for key in sorted(keys, key=_in_natural_order)]


def _in_natural_order(key: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), key)
