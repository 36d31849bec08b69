"""Sources that are on this machine already: folders, archives and installed distributions."""

from __future__ import annotations

from dataclasses import replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from vllm_compat._errors import CompatError
from vllm_compat._fetch import archive, cache
from vllm_compat._fetch.layout import describe, package_of
from vllm_compat._fetch.source import Progress, Source


def open_path(path: Path, dist: str) -> Source:
    if path.is_dir():
        return describe(path.resolve(), dist, str(path))
    if not (path.is_file() and archive.is_archive(path.name)):
        raise CompatError(
            f"{path} is not a folder, a wheel or an sdist ({', '.join(archive.SUFFIXES)}). "
            "Give one of those, or a version."
        )

    def unpack(into: Path) -> Source:
        size = archive.extract_file(path, into)
        return replace(describe(into, dist, path.name), archive_bytes=size)

    return cache.file_entry(path).ensure(unpack, Progress())


def open_installed(dist: str) -> Source:
    try:
        installed = metadata.distribution(dist)
    except metadata.PackageNotFoundError:
        raise CompatError(
            f"{dist} is not installed in this environment. Give a version, a wheel or a folder."
        ) from None
    recorded = {file.parts[0] for file in installed.files or () if file.name == "__init__.py"}
    names = [name for name in (package_of(dist), *sorted(recorded)) if name.isidentifier()]
    for name in names:
        # For a top-level name this imports nothing, and it follows an editable install.
        spec = find_spec(name)
        if spec and spec.origin and spec.submodule_search_locations:
            root = Path(spec.origin).parent.parent
            packages = tuple(n for n in dict.fromkeys(names) if (root / n).is_dir())
            return Source(root, dist, installed.version, "installed", packages)
    raise CompatError(f"{dist} is installed, but its package cannot be found. Give its folder.")
