"""Making a pack's lock."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from vllm_compat import _settings
from vllm_compat._declare.patch import Patch
from vllm_compat._declare.target import Target
from vllm_compat._errors import CompatError
from vllm_compat._select.lock import Lock, LockedCondition
from vllm_compat._select.packs import Pack
from vllm_compat._static.check.columns import Column, one_by_one
from vllm_compat._static.snapshot import Snapshot

T = TypeVar("T")


def make_lock(pack: Pack, columns: Sequence[Column], old: Lock | None = None) -> Lock:
    """Record these releases. What `old` has on other releases is kept."""
    targets = {t for p in pack.patches for v in p.variants for t in (v.target, v.repairs) if t}
    packages = {patch.package for patch in pack.patches}
    names = _names(
        [c for c in columns if c.dist in packages or any(c.holds(t.root) for t in targets)]
    )
    fingerprints: dict[str, dict[Target, dict[str, str | None]]] = {}
    holds: dict[Patch, dict[str, bool | None]] = {patch: {} for patch in pack.patches}
    modules: dict[Patch, set[str]] = {patch: set() for patch in pack.patches}
    for column in one_by_one(list(names)):
        # A locked answer must not depend on which vLLM happened to be given beside a plugin.
        now = column.open()
        alone = Snapshot(column.source) if column.vllm else now
        for target in (t for t in targets if column.holds(t.root)):
            held = fingerprints.setdefault(column.dist, {}).setdefault(target, {})
            held[names[column]] = _fingerprint(now.trimmed(), target)
        for patch in (p for p in pack.patches if p.package == column.dist):
            with alone.trimmed().tracing() as consulted:
                holds[patch][names[column]] = patch.remove_when.holds(alone, patch.package)
            modules[patch] |= {m for m in consulted if column.holds(m.partition(".")[0])}

    releases = _releases(names, old)
    for target in targets if old else ():
        if old and (package := old.package_of(target)):
            held = fingerprints.setdefault(package, {}).setdefault(target, {})
            held.update({**old.fingerprints[package][str(target)], **held})
    conditions = {}
    for patch in (p for p in pack.patches if p.package in releases):
        before = old.condition(patch) if old else None
        files = tuple(sorted(modules[patch].union(before.modules if before else ())))
        digests = dict(before.digests) if before and before.modules == files else {}
        for column in (c for c in names if c.dist == patch.package):
            digests[names[column]] = Snapshot(column.source).digest(files)
        answers = {**(before.holds if before else {}), **holds[patch]}
        listed = releases[patch.package]
        conditions[patch.id] = LockedCondition(
            patch.removal, patch.package, _on(listed, answers), files, _on(listed, digests)
        )
    by_package = {
        package: {str(target): _on(releases[package], values) for target, values in held.items()}
        for package, held in fingerprints.items()
    }
    return Lock(releases, by_package, conditions)


def _fingerprint(now: Snapshot, target: Target) -> str | None:
    module = now.module(target.module)
    if module and module.tree is None and module.problem:
        raise CompatError(
            f"Cannot lock {now.label}: {module.problem}. Repair the file, or use a newer Python."
        )
    return now.fingerprint(target)


def _names(columns: Sequence[Column]) -> dict[Column, str]:
    """The version under which each column is recorded."""
    seen: dict[tuple[str, Version], Column] = {}
    for column in columns:
        if column.release is None:
            raise CompatError(
                f"{column.label} has no version to be locked under. Set {_settings.VLLM_VERSION} "
                "to the release that it is closest to, or give a wheel."
            )
        if (other := seen.setdefault((column.dist, column.release), column)) != column:
            raise CompatError(
                f"{other.label} and {column.label} both count as {column.dist} {column.release}. "
                "Lock one of them."
            )
    return {column: Version(column.source.version or "").public for column in columns}


def _releases(names: Mapping[Column, str], old: Lock | None) -> dict[str, list[str]]:
    found: dict[str, dict[Version, str]] = {}
    kept = [(dist, name) for dist, some in (old.locked if old else {}).items() for name in some]
    for dist, name in (*kept, *((column.dist, name) for column, name in names.items())):
        found.setdefault(dist, {})[Version(Version(name).base_version)] = name
    return {dist: sorted(some.values(), key=Version) for dist, some in found.items()}


def _on(releases: list[str], values: Mapping[str, T]) -> dict[str, T | None]:
    return {release: values.get(release) for release in releases}


def write_lock(path: Path, lock: Lock) -> None:
    """Replace the file in one step, so that a process that starts meanwhile reads a whole one."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        scratch.write_text(lock.text(), encoding="ascii", newline="\n")
        scratch.replace(path)
    except OSError as error:
        raise CompatError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        scratch.unlink(missing_ok=True)
