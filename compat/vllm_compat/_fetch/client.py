"""Ask package indexes for a release, and bring its Python files into the cache."""

from __future__ import annotations

import bisect
import json
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, cast
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pypi_simple
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from vllm_compat._errors import CompatError
from vllm_compat._fetch import archive, cache
from vllm_compat._fetch.indexes import Indexes, redacted
from vllm_compat._fetch.layout import describe
from vllm_compat._fetch.remote import RemoteFile
from vllm_compat._fetch.source import Progress, Source, megabytes, parse_version
from vllm_compat._fetch.transport import Http, retried

MAX_PAGE_BYTES = 50_000_000


@dataclass(frozen=True)
class IndexFile:
    """A wheel or an sdist on an index."""

    version: Version
    package: pypi_simple.DistributionPackage
    index: str | None

    def preference(self) -> tuple[object, ...]:
        """Wheels first, as they are what gets installed. The choice is the same on any machine."""
        name = self.package.filename
        try:
            build = parse_wheel_filename(name)[2]
        except ValueError:
            build = ()
        usual = "linux" in name and "x86_64" in name
        return not self.package.is_yanked, name.endswith(".whl"), build, usual, name


def _address(index: str | None) -> str:
    return (index or pypi_simple.PYPI_SIMPLE_ENDPOINT).rstrip("/")


def _local(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


class IndexClient:
    def __init__(self, indexes: Indexes) -> None:
        self._urls = indexes.urls
        self._http = Http(indexes)

    def __enter__(self) -> IndexClient:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def releases(self, dist: str) -> list[Version]:
        """What is published and not yanked, oldest first."""
        files = [file for index in self._urls for file in self._files(index, dist)]
        if not files:
            raise self._unknown(dist, None, [])
        return sorted({file.version for file in files if not file.package.is_yanked})

    def fetch(self, dist: str, version: Version | None, progress: Progress, sdist: bool) -> Source:
        """Without a version, the newest final release."""
        file = self._find(dist, version or self._latest(dist), sdist)
        entry = cache.release_entry(dist, version or file.version, file.index, sdist)

        def build(into: Path) -> Source:
            name = file.package.filename
            progress.say(f"Fetching {name}")
            size, fetched = retried(name, partial(self._unpack, file, into, progress))
            progress.say(f"Fetched {name}: {megabytes(fetched)} of {megabytes(size)}")
            label = str(file.version)
            source = replace(describe(into, dist, label), dist=dist, version=label)
            return replace(source, archive_bytes=size, fetched_bytes=fetched)

        return entry.ensure(build, progress)

    def _latest(self, dist: str) -> Version:
        releases = self.releases(dist)
        if not releases:
            raise CompatError(f"Every release of {dist} is yanked. Give a version.")
        return max(releases, key=lambda version: (not version.is_prerelease, version))

    def _find(self, dist: str, version: Version, sdist: bool) -> IndexFile:
        seen: list[Version] = []
        for index in self._urls:
            files = self._files(index, dist)
            exact = [file for file in files if file.version == version]
            # As for pip, 0.35.0 also means 0.35.0+cpu.
            if found := exact or [f for f in files if Version(f.version.public) == version]:
                found = [f for f in found if not (sdist and f.package.filename.endswith(".whl"))]
                if not found:
                    raise CompatError(f"{dist} {version} has no sdist. Give a checkout of it.")
                return max(found, key=IndexFile.preference)
            seen += (file.version for file in files)
        raise self._unknown(dist, version, sorted(set(seen)))

    def _unknown(self, dist: str, version: Version | None, known: list[Version]) -> CompatError:
        where = ", ".join(redacted(_address(index)) for index in self._urls)
        if not (known and version):
            return CompatError(
                f"There is no distribution called {dist} on {where}. Check the name and your "
                "access, pass --index-url, or give a path."
            )
        place = bisect.bisect(known, version)
        nearest = ", ".join(map(str, known[max(0, place - 2) : place + 2]))
        return CompatError(
            f"{dist} {version} is not published on {where}. The nearest releases are {nearest}. "
            "For unreleased code, give a wheel or a checkout."
        )

    def _files(self, index: str | None, dist: str) -> list[IndexFile]:
        url = f"{_address(index)}/{dist}/"
        try:
            if folder := _local(url):
                listing = folder / "index.html"
                content, base = listing.read_bytes() if listing.is_file() else b"", url
            else:
                content, base = retried(url, partial(self._page, url))
            if content.lstrip().startswith(b"{"):
                page = pypi_simple.ProjectPage.from_json_data(json.loads(content), base)
            else:
                page = pypi_simple.ProjectPage.from_html(dist, content or "", base)
        except (ValueError, RecursionError, pypi_simple.UnsupportedRepoVersionError):
            raise CompatError(
                f"{redacted(url)} is not a package index page. Its URL usually ends in /simple."
            ) from None
        return [
            IndexFile(version, package, index)
            for package in page.packages
            if archive.is_archive(package.filename)
            and package.filename.isprintable()
            and (folder or package.url.startswith(("http://", "https://")))
            and (version := parse_version(package.version or ""))
        ]

    def _page(self, url: str) -> tuple[bytes, str]:
        with self._http.open(url, {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED}) as response:
            # An extra index on object storage, such as PyTorch's, says 403 for what it lacks.
            if response.status_code == 404 or (response.status_code == 403 and self._urls[1:]):
                return b"", url
            response.raise_for_status()
            content = bytearray()
            for chunk in response.iter_content(1 << 20):
                content += chunk
                if len(content) > MAX_PAGE_BYTES:
                    raise CompatError(
                        f"Refusing {redacted(url)}: the page is over the limit of "
                        f"{megabytes(MAX_PAGE_BYTES)}. Check the index URL."
                    )
            return bytes(content), response.url

    def _unpack(self, file: IndexFile, into: Path, progress: Progress) -> tuple[int, int]:
        """The size of the archive, and how much of it was downloaded."""
        package = file.package
        if path := _local(package.url):
            return archive.extract_file(path, into), 0
        get = partial(self._http.open, package.url)
        with tempfile.TemporaryFile(dir=into.parent) as store:
            remote = RemoteFile(
                get, package.filename, package.digests.get("sha256"), store, progress
            )
            archive.extract(cast(IO[bytes], remote), package.filename, into, remote.prefetch)
            return remote.size, remote.fetched
