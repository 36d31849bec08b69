"""Find the import root, name and version of a folder of source, without running any of it."""

from __future__ import annotations

import os
import re
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from vllm_compat._fetch.source import Source, parse_version

# setuptools-scm writes ``__version__ = version = '0.35.0'``.
_VERSION = re.compile(r"""^(?:__version__|version)\b[^'"\n]*=\s*['"]([^'"\n]+)['"]""", re.MULTILINE)
_HEAD = 64 * 1024
_PROJECT_MARKS = ("pyproject.toml", "setup.cfg", "PKG-INFO", ".git")
NOT_THE_PRODUCT = {"benchmarks", "docs", "examples", "test", "tests"}


def is_project(folder: Path) -> bool:
    """Whether this is the top of a checkout. A ``setup.py`` can also be a package's module."""
    return any(os.path.exists(folder / mark) for mark in _PROJECT_MARKS)


def package_of(dist: str) -> str:
    return dist.replace("-", "_")


def describe(folder: Path, dist: str, label: str) -> Source:
    """`dist` is what the caller expects. The folder's own metadata can say otherwise."""
    package = package_of(dist)
    if folder.name == package and (folder / "__init__.py").is_file():
        version = written_version(folder / "_version.py") or _published(folder.parent).get(dist)
        return Source(folder.parent, dist, version, label, packages=(package,))
    published = _published(folder) or _published(folder / "src")
    if len(published) == 1 and not (folder / package / "__init__.py").is_file():
        (dist,) = published
        package = package_of(dist)
    root = _import_root(folder, package)
    declared, written = published.get(dist), written_version(root / package / "_version.py")
    # A wheel's metadata is what pip reports. In a checkout, an egg-info can be long out of date.
    is_wheel = any(folder.glob("*.dist-info"))
    version = (declared or written) if is_wheel else (written or declared)
    project = None if root == folder else folder
    return Source(root, dist, version, label, project=project)


def _import_root(folder: Path, package: str) -> Path:
    src = folder / "src"
    if (src / package).is_dir() and not (folder / package / "__init__.py").is_file():
        return src
    # A flat project can have a src/ too, for C++ or Rust, or as a package of that name.
    flat = {path.parent.name for path in folder.glob("*/__init__.py")}
    flat -= NOT_THE_PRODUCT | {"scripts", "tools"}
    if not flat and not (folder / package).is_dir() and any(src.glob("*/__init__.py")):
        return src
    return folder


def _head(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD)


def _valid(version: str) -> str | None:
    return version.strip() if parse_version(version) else None


def _published(folder: Path) -> dict[str, str | None]:
    """Names and versions from the metadata of a wheel, an sdist or an editable build."""
    found: dict[str, str | None] = {}
    for pattern in ("*.dist-info/METADATA", "PKG-INFO", "*.egg-info/PKG-INFO"):
        for path in sorted(folder.glob(pattern)):
            headers = HeaderParser().parsestr(_head(path))
            if name := headers.get("Name", "").strip():
                found.setdefault(canonicalize_name(name), _valid(headers.get("Version", "")))
    return found


def written_version(module: Path) -> str | None:
    match = _VERSION.search(_head(module))
    return _valid(match[1]) if match else None
