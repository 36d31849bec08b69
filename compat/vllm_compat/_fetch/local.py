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

INSTALLED = "installed"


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
    recorded = _recorded_packages(installed)
    for name in (package_of(dist), *(package.partition("/")[0] for package in recorded)):
        # For a top-level name this imports nothing, and it follows an editable install.
        spec = find_spec(name.removesuffix(".py"))
        if not spec:
            continue
        for place in spec.submodule_search_locations or filter(None, [spec.origin]):
            root = Path(place).parent
            packages = [package for package in recorded if (root / package).exists()]
            is_shared = recorded and not spec.origin  # A namespace package, which others add to.
            if not is_shared and Path(place).name not in packages:
                packages.insert(0, Path(place).name)
            if packages:
                return Source(root, dist, installed.version, INSTALLED, tuple(packages))
    raise CompatError(f"{dist} is installed, but its package cannot be found. Give its folder.")


def _recorded_packages(installed: metadata.Distribution) -> list[str]:
    """Its outermost packages and loose modules. A namespace package is shared, so is not one."""
    files = {file for file in installed.files or () if file.suffix == ".py"}
    found = set()
    for file in files:
        first = file.parts[0].removesuffix(".py")
        if first.isidentifier() and not first.startswith("__editable__"):
            packages = [folder for folder in file.parents[:-1] if folder / "__init__.py" in files]
            found.add((packages[-1] if packages else file).as_posix())
    return sorted(found)
