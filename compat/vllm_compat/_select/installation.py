"""Which releases are installed, found without importing them."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

from vllm_compat import _settings
from vllm_compat._declare.versions import VLLM, release_of
from vllm_compat._errors import DeclarationError, PatchError

_VERSION_HEADER = re.compile(r"^Version: *(\S+)", re.MULTILINE)
_VERSION_LINE = re.compile(r"^__version__\b.*?=\s*['\"]([0-9][^'\"]*)['\"]", re.MULTILINE)


@dataclass(frozen=True)
class InstalledVersion:
    """A distribution's version, and where that answer came from."""

    version: str | None
    source: str
    present: bool = True

    @property
    def release(self) -> Version | None:
        try:
            return release_of(self.version) if self.version else None
        except DeclarationError:
            return None


ABSENT = InstalledVersion(None, "not installed", present=False)


def package_folder(name: str) -> Path | None:
    """The folder that ``import name`` would load."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return None
    folders = list(spec.submodule_search_locations or ()) if spec else []
    return Path(folders[0]) if folders else None


def from_metadata(package: str) -> InstalledVersion:
    try:
        distribution = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return ABSENT
    # `distribution.version` parses the whole file, README and all, as an e-mail.
    header = _VERSION_HEADER.search(distribution.read_text("METADATA") or "")
    return InstalledVersion(header[1] if header else distribution.version, "installed")


def from_source_tree(folder: Path | None) -> InstalledVersion:
    """The version of a checkout that is on the path without being installed."""
    if folder is None or not (folder / "__init__.py").is_file():
        return ABSENT
    for name in ("_version.py", "version.py", "__init__.py"):
        if (folder / name).is_file():
            match = _VERSION_LINE.search((folder / name).read_text("utf-8", "replace"))
            if match:
                return InstalledVersion(match[1], "source tree")
    return InstalledVersion(None, "source tree")


def installed(package: str) -> InstalledVersion:
    override = os.environ.get(_settings.VLLM_VERSION, "").strip()
    if package == VLLM and override:
        try:
            release_of(override)
        except DeclarationError as error:
            raise PatchError(f"{_settings.VLLM_VERSION}: {error}") from None
        return InstalledVersion(override, _settings.VLLM_VERSION)
    found = from_metadata(package)
    if package == VLLM and not found.present:
        return from_source_tree(package_folder(VLLM))
    return found
