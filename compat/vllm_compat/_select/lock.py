"""The lock file: what upstream looked like when a pack's patches were reviewed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from packaging.version import Version

from vllm_compat._declare.patch import Patch
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import release_of
from vllm_compat._errors import CompatError, shown

if TYPE_CHECKING:
    from vllm_compat._resolve import Codebase

FORMAT = 1
MAX_BYTES = 16 * 2**20
T = TypeVar("T")


@dataclass(frozen=True)
class LockedCondition:
    sentence: str
    #: The distribution whose releases `holds` and `digests` list.
    package: str
    holds: Mapping[str, bool | None]
    #: The modules that decided it on any release, and a digest of their files on each.
    modules: tuple[str, ...]
    digests: Mapping[str, str | None]


@dataclass(frozen=True)
class Lock:
    """A `release` is matched as versions are in ranges: ``0.6.4`` finds ``0.6.4.post1``."""

    #: Distribution -> its locked releases, oldest first.
    locked: Mapping[str, list[str]]
    #: Distribution -> target -> release -> fingerprint.
    fingerprints: Mapping[str, Mapping[str, Mapping[str, str | None]]]
    #: By patch id.
    conditions: Mapping[str, LockedCondition]

    def releases(self, package: str) -> list[str]:
        return list(self.locked.get(package, ()))

    def package_of(self, target: Target) -> str | None:
        """The distribution that holds a target, or None if the target is not locked."""
        return next((name for name, held in self.fingerprints.items() if str(target) in held), None)

    def fingerprint(self, target: Target, release: str | Version) -> str | None:
        """The target's fingerprint on a release of the distribution that holds it."""
        package = self.package_of(target)
        return _at(self.fingerprints[package][str(target)], release) if package else None

    def obsolete(self, patch: Patch, release: str | Version) -> bool | None:
        """Whether the removal condition held. None if it has been edited since."""
        condition = self.condition(patch)
        return _at(condition.holds, release) if condition else None

    def obsolete_as_installed(
        self, patch: Patch, codebase: Codebase, release: str | Version
    ) -> bool | None:
        """As `obsolete`, but None unless the files that decided it are the installed ones."""
        condition = self.condition(patch)
        if condition is None or (holds := _at(condition.holds, release)) is None:
            return None
        same = _at(condition.digests, release) == codebase.digest(condition.modules)
        return holds if same else None

    def condition(self, patch: Patch) -> LockedCondition | None:
        found = self.conditions.get(patch.id)
        is_current = found and (found.sentence, found.package) == (patch.removal, patch.package)
        return found if is_current else None

    def text(self) -> str:
        """The file. A release is listed only where the value differs from the one before."""
        document = {
            "format": FORMAT,
            "releases": dict(sorted(self.locked.items())),
            "fingerprints": {
                package: {target: _changes(values) for target, values in sorted(held.items())}
                for package, held in sorted(self.fingerprints.items())
            },
            "conditions": {
                patch_id: {
                    "sentence": condition.sentence,
                    "package": condition.package,
                    "holds": _changes(condition.holds),
                    "modules": condition.modules,
                    "digests": _changes(condition.digests),
                }
                for patch_id, condition in sorted(self.conditions.items())
            },
        }
        return json.dumps(document, indent=1) + "\n"


def _at(values: Mapping[str, T], release: str | Version) -> T | None:
    if (text := str(release)) in values:
        return values[text]
    wanted = release_of(text)
    return next((value for key, value in values.items() if release_of(key) == wanted), None)


def _changes(values: Mapping[str, T]) -> dict[str, T]:
    items = list(values.items())
    return {key: value for i, (key, value) in enumerate(items) if not i or items[i - 1][1] != value}


def _spread(changes: Any, releases: list[str], kind: type) -> dict[str, Any]:
    values, value = {}, None
    if stray := set(_typed(changes, dict)) - set(releases):
        raise ValueError(f"{shown(min(stray))} is not among its releases")
    for release in releases:
        value = changes.get(release, value)
        values[release] = value if value is None else _typed(value, kind)
    return values


def _typed(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{shown(value)} should be a {kind.__name__}")
    return value


def _parse(document: dict[str, Any]) -> Lock:
    locked = {
        package: sorted((_typed(r, str) for r in _typed(releases, list)), key=Version)
        for package, releases in _typed(document["releases"], dict).items()
    }
    fingerprints = {
        package: {t: _spread(v, locked[package], str) for t, v in _typed(held, dict).items()}
        for package, held in _typed(document["fingerprints"], dict).items()
    }
    conditions = {}
    for patch_id, entry in _typed(document["conditions"], dict).items():
        releases = locked[_typed(_typed(entry, dict)["package"], str)]
        conditions[patch_id] = LockedCondition(
            _typed(entry["sentence"], str),
            entry["package"],
            _spread(entry["holds"], releases, bool),
            tuple(_typed(name, str) for name in _typed(entry["modules"], list)),
            _spread(entry["digests"], releases, str),
        )
    return Lock(locked, fingerprints, conditions)


def read_lock(path: Path) -> Lock:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB")
        document = _typed(json.loads(path.read_bytes()), dict)
        if document["format"] != FORMAT:
            raise CompatError(
                f"The lock {path} has format {shown(document['format'])}, and this vllm-compat "
                f"reads format {FORMAT}. Upgrade it, or delete the file and run 'vllm-compat lock'."
            )
        return _parse(document)
    except (OSError, ValueError, KeyError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise CompatError(
            f"The lock {path} cannot be read: {cause}. "
            "Restore it, or delete it and run 'vllm-compat lock'."
        ) from error
