"""List the wheels and sdists that one index has of a distribution."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pypi_simple
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from vllm_compat._errors import CompatError
from vllm_compat._fetch import archive
from vllm_compat._fetch.indexes import Index, redacted
from vllm_compat._fetch.source import megabytes, parse_version
from vllm_compat._fetch.transport import Http

MAX_PAGE_BYTES = 50_000_000


@dataclass(frozen=True)
class IndexFile:
    """A wheel or an sdist on an index."""

    version: Version
    package: pypi_simple.DistributionPackage = field(repr=False)
    index: Index

    @property
    def is_wheel(self) -> bool:
        return self.package.filename.endswith(".whl")

    def preference(self) -> tuple[object, ...]:
        """Wheels first, as they are what gets installed. The choice is the same on any machine."""
        name = self.package.filename
        try:
            build = parse_wheel_filename(name)[2]
        except ValueError:
            build = ()
        usual = "linux" in name and "x86_64" in name
        return not self.package.is_yanked, self.is_wheel, build, usual, name


def address_of(index: Index) -> str:
    return index.url or pypi_simple.PYPI_SIMPLE_ENDPOINT


def local_path(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def files_on(http: Http, index: Index, dist: str, absent: set[int]) -> list[IndexFile]:
    """`absent` holds the HTTP statuses which mean that the index lacks `dist`."""
    url = address_of(index)
    if not index.is_flat:
        url = f"{url.rstrip('/')}/{dist}/"
    if path := local_path(url):
        packages = _on_disk(path, dist, index.is_flat)
    elif archive.is_archive(urlsplit(url).path):
        packages = [_package(url, dist)]
    else:
        content, base = http.retried(url, partial(_download, http, index, url, absent))
        packages = _parse(content, base, dist)
    files = []
    for package in packages:
        version = parse_version(package.version or "")
        if version and _is_usable(package, index, dist):
            files.append(IndexFile(version, package, index))
    return files


def _is_usable(package: pypi_simple.DistributionPackage, index: Index, dist: str) -> bool:
    if index.is_flat and canonicalize_name(package.project or "") != dist:
        return False
    if not (index.is_local or package.url.startswith(("http://", "https://"))):
        return False
    return archive.is_archive(package.filename) and package.filename.isprintable()


def _on_disk(path: Path, dist: str, is_flat: bool) -> list[pypi_simple.DistributionPackage]:
    if archive.is_archive(path.name):
        return [_package(path.as_uri(), dist)]
    if is_flat and path.is_dir():
        return [_package(file.as_uri(), dist) for file in path.iterdir()]
    page = path / "index.html" if path.is_dir() else path
    return _parse(page.read_bytes(), page.as_uri(), dist) if page.is_file() else []


def _package(url: str, dist: str) -> pypi_simple.DistributionPackage:
    name = url2pathname(urlsplit(url).path.rpartition("/")[2])
    return pypi_simple.DistributionPackage.from_link(pypi_simple.Link(name, url, {}), dist)


def _download(http: Http, index: Index, url: str, absent: set[int]) -> tuple[bytes, str]:
    """The page, and the URL that its links start from."""
    with http.open(index, url, {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED}) as response:
        if response.status_code in absent:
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


def _parse(content: bytes, url: str, dist: str) -> list[pypi_simple.DistributionPackage]:
    try:
        if content.lstrip().startswith(b"{"):
            return pypi_simple.ProjectPage.from_json_data(json.loads(content), url).packages
        return pypi_simple.ProjectPage.from_html(dist, content or "", url).packages
    except (ValueError, RecursionError, pypi_simple.UnsupportedRepoVersionError):
        raise CompatError(
            f"{redacted(url)} is not a package index page. Its URL usually ends in /simple."
        ) from None
