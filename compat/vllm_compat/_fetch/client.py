"""Choose a release among the package indexes, and bring its Python files into the cache."""

from __future__ import annotations

import bisect
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, cast

from packaging.version import Version

from vllm_compat._errors import CompatError
from vllm_compat._fetch import archive, cache, local
from vllm_compat._fetch.indexes import BEST_MATCH, FIRST_INDEX, Index, Indexes, redacted
from vllm_compat._fetch.layout import describe
from vllm_compat._fetch.pages import IndexFile, address_of, files_on, local_path
from vllm_compat._fetch.remote import RemoteFile
from vllm_compat._fetch.source import Progress, Source, megabytes
from vllm_compat._fetch.transport import Http


class NotPublished(CompatError):
    """Every index that counts has answered, and none has the release."""


class IndexClient:
    """Asks each index about one distribution, at most once."""

    def __init__(self, indexes: Indexes, dist: str, progress: Progress) -> None:
        self._indexes, self._dist, self._progress = indexes, dist, progress
        self._http = Http(indexes, progress)
        self._answers: dict[Index, list[IndexFile]] = {}
        self._failures: list[CompatError] = []
        self._warned = 0

    def __enter__(self) -> IndexClient:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def releases(self) -> list[Version]:
        """What is published and not yanked, oldest first."""
        if any(self._is_cut_off(index) for index in self._indexes.all):
            raise CompatError(
                f"Working offline ({self._indexes.offline_by}), so the releases of {self._dist} "
                "are not known. Give a version, or go online."
            )
        files = []
        for index, offered in self._offers():
            files += offered
            if offered and index.strategy != BEST_MATCH:
                break
        if not files:
            raise self._not_found(None)
        self._warn_of_failures()
        return sorted({file.version for file in files if not file.package.is_yanked})

    def fetch(self, version: Version | None, sdist: bool) -> Source:
        """Without a version, the newest final release."""
        version = version or self._latest()
        file = self._find(version, sdist)
        self._warn_of_failures()
        label = str(file.version)
        if path := local_path(file.package.url):  # It may be built again under the same name.
            source = local.open_path(path, self._dist)
            return replace(source, dist=self._dist, version=label, label=label)
        known_as = file.version if version.local else version
        entry = cache.release_entry(self._dist, known_as, self._indexes.route_to(file.index), sdist)
        return entry.ensure(partial(self._build, file), self._progress)

    def _latest(self) -> Version:
        releases = self.releases()
        if not releases:
            raise CompatError(f"Every release of {self._dist} is yanked. Give a version.")
        return max(releases, key=lambda version: (not version.is_prerelease, version))

    def _find(self, version: Version, sdist: bool) -> IndexFile:
        found = self._matches(version)
        if not found and version.local:  # A build such as 0.35.0+cpu has the release's Python.
            found = self._matches(Version(version.public))
        if not found:
            raise self._not_found(version)
        if sdist:
            found = [file for file in found if not file.is_wheel]
        if not found:
            raise NotPublished(f"{self._dist} {version} has no sdist. Give a checkout of it.")
        return max(found, key=IndexFile.preference)

    def _matches(self, version: Version) -> list[IndexFile]:
        for _, files in self._offers():
            exact = [file for file in files if file.version == version]
            # As for pip, 0.35.0 also means 0.35.0+cpu.
            builds = [file for file in files if Version(file.version.public) == version]
            if exact or builds:
                return exact or builds
        return []

    def _offers(self) -> Iterator[tuple[Index, list[IndexFile]]]:
        for index in self._indexes.all:
            if index.barred_by or self._is_cut_off(index):
                continue
            if index not in self._answers:
                self._answers[index] = self._ask(index)
            yield index, self._answers[index]
            if self._answers[index] and index.strategy == FIRST_INDEX:
                return

    def _is_cut_off(self, index: Index) -> bool:
        return bool(self._indexes.offline_by) and not (index.is_local or index.barred_by)

    def _ask(self, index: Index) -> list[IndexFile]:
        absent = {404, *index.ignored_codes}
        if sum(not other.is_flat for other in self._indexes.all) > 1:
            absent.add(403)  # What an index on object storage, such as PyTorch's, says.
        try:
            return files_on(self._http, index, self._dist, absent)
        except CompatError as error:
            if index.strategy == FIRST_INDEX:  # A later index may hold a stranger's package.
                raise
            self._failures.append(error)
            return []

    def _warn_of_failures(self) -> None:
        for error in self._failures[self._warned :]:
            self._progress.say(f"warning: going on without one index. {error}")
        self._warned = len(self._failures)

    def _not_found(self, version: Version | None) -> CompatError:
        wanted = f"{self._dist} {version or ''}".strip()
        if self._failures:
            return self._failures[0]
        if any(self._is_cut_off(index) for index in self._indexes.all):
            return CompatError(
                f"Working offline ({self._indexes.offline_by}), and {wanted} is not in the cache "
                "for this index. Run once with a network, or give the path of a wheel. "
                "'vllm-compat cache' shows what is there."
            )
        for index in self._indexes.all:
            if index.barred_by:
                return CompatError(
                    f"The setting {index.barred_by} forbids asking an index, and find-links has "
                    f"no {wanted}. Unset it, pass --index-url, or give the path of a wheel."
                )
        return self._not_published(version)

    def _not_published(self, version: Version | None) -> NotPublished:
        where = ", ".join(redacted(address_of(index)) for index in self._answers) or "any index"
        known: set[Version] = set()
        for files in self._answers.values():
            known.update(file.version for file in files)
        if not (known and version):
            return NotPublished(
                f"There is no distribution called {self._dist} on {where}. Check the name and "
                "your access, pass --index-url, or give a path."
            )
        ordered = sorted(known)
        place = bisect.bisect(ordered, version)
        nearest = ", ".join(map(str, ordered[max(0, place - 2) : place + 2]))
        way_out = "For unreleased code, give a wheel or a checkout."
        if len(self._answers) < len(self._indexes.all):
            way_out = (
                f"As for uv, only the first index that has {self._dist} counts. "
                f"Pass --index-url, or set UV_INDEX_STRATEGY={BEST_MATCH}."
            )
        return NotPublished(
            f"{self._dist} {version} is not published on {where}. "
            f"The nearest releases are {nearest}. {way_out}"
        )

    def _build(self, file: IndexFile, into: Path) -> Source:
        name, label = file.package.filename, str(file.version)
        self._progress.say(f"Fetching {name}")
        size, fetched = self._http.retried(name, partial(self._unpack, file, into))
        self._progress.say(f"Fetched {name}: {megabytes(fetched)} of {megabytes(size)}")
        source = replace(describe(into, self._dist, label), dist=self._dist, version=label)
        return replace(source, archive_bytes=size, fetched_bytes=fetched)

    def _unpack(self, file: IndexFile, into: Path) -> tuple[int, int]:
        """The size of the archive, and how much of it was downloaded."""
        package = file.package
        get = partial(self._http.open, file.index, package.url)
        with tempfile.TemporaryFile(dir=into.parent) as store:
            sha256 = package.digests.get("sha256")
            remote = RemoteFile(get, package.filename, sha256, store, self._progress)
            archive.extract(cast(IO[bytes], remote), package.filename, into, remote.prefetch)
            return remote.size, remote.fetched
