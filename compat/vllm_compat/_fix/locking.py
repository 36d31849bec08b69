"""Making a pack's lock."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

from packaging.version import Version

from vllm_compat import _settings
from vllm_compat._declare.patch import Patch
from vllm_compat._declare.target import Target
from vllm_compat._errors import CompatError
from vllm_compat._select.lock import Lock, LockedCondition
from vllm_compat._select.packs import Pack
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.symbols import fingerprint

T = TypeVar("T")


def make_lock(pack: Pack, releases: Sequence[Release], old: Lock | None = None) -> Lock:
    """Record these releases. What `old` has on other releases is kept."""
    variants = [variant for patch in pack.patches for variant in patch.variants]
    targets = {target for v in variants for target in (v.target, v.repairs) if target}
    packages, roots = {patch.package for patch in pack.patches}, {target.root for target in targets}
    names = _names([r for r in releases if r.dist in packages or any(map(r.holds, roots))])
    listed = _listed(names, old)
    found: dict[str, dict[Target, dict[str, str | None]]] = {}
    for target in targets:
        if old and (package := old.package_of(target)):
            found.setdefault(package, {})[target] = dict(old.fingerprints[package][str(target)])
    answers: dict[Patch, dict[Release, tuple[bool | None, set[str]]]] = {}
    for release, name in names.items():
        for target in (target for target in targets if release.holds(target.root)):
            known = found.setdefault(release.dist, {}).setdefault(target, {})
            known[name] = _fingerprint(release, target)
        # A locked answer must not depend on which vLLM happened to be given beside a plugin.
        alone = Release(release.shelf, release.source) if release.vllm else release
        for patch in (patch for patch in pack.patches if patch.package == release.dist):
            answers.setdefault(patch, {})[release] = _answer(patch, alone)
    fingerprints = {}
    for package, held in found.items():
        fingerprints[package] = {str(t): _on(listed[package], known) for t, known in held.items()}
    conditions = {}
    for patch in (patch for patch in pack.patches if patch.package in listed):
        before = old.condition(patch) if old else None
        own = answers.get(patch, {})
        conditions[patch.id] = _condition(patch, own, names, listed[patch.package], before)
    return Lock(listed, fingerprints, conditions)


def _answer(patch: Patch, release: Release) -> tuple[bool | None, set[str]]:
    """Whether the removal condition holds, and the modules that decide it."""
    with release.shelf.reading(), release.code.tracing() as consulted:
        holds = patch.remove_when.holds(release.code, patch.package)
        return holds, {name for name in consulted if release.holds(name.partition(".")[0])}


def _condition(
    patch: Patch,
    answers: Mapping[Release, tuple[bool | None, set[str]]],
    names: Mapping[Release, str],
    listed: list[str],
    before: LockedCondition | None,
) -> LockedCondition:
    holds, consulted = dict(before.holds if before else {}), set(before.modules if before else ())
    for release, (answer, modules) in answers.items():
        holds[names[release]] = answer
        consulted |= modules
    files = tuple(sorted(consulted))
    digests = dict(before.digests) if before and before.modules == files else {}
    for release in answers:
        digests[names[release]] = _digest(release, files)
    return LockedCondition(
        patch.removal, patch.package, _on(listed, holds), files, _on(listed, digests)
    )


@fact
def _digest(release: Release, modules: tuple[str, ...]) -> str:
    return release.code.digest(modules)


@fact
def _problem(release: Release, name: str) -> str:
    module = release.code.module(name)
    return module.problem if module and module.tree is None else ""


def _fingerprint(release: Release, target: Target) -> str | None:
    if problem := _problem(release, target.module):
        raise CompatError(
            f"Cannot lock {release.label}: {problem}. Repair the file, or use a newer Python."
        )
    return fingerprint(release, target)


def _names(releases: Sequence[Release]) -> dict[Release, str]:
    """The version under which each release is recorded."""
    seen: dict[tuple[str, Version], Release] = {}
    for release in releases:
        if release.version is None:
            raise CompatError(
                f"{release.label} has no version to be locked under. Set {_settings.VLLM_VERSION} "
                "to the release that it is closest to, or give a wheel."
            )
        other = seen.setdefault((release.dist, release.version), release)
        if other is not release:
            raise CompatError(
                f"{other.label} and {release.label} both count as {release.dist} "
                f"{release.version}. Lock one of them."
            )
    return {release: Version(release.source.version or "").public for release in releases}


def _listed(names: Mapping[Release, str], old: Lock | None) -> dict[str, list[str]]:
    found: dict[str, dict[Version, str]] = {}
    kept = [(dist, name) for dist, some in (old.locked if old else {}).items() for name in some]
    for dist, name in (*kept, *((release.dist, name) for release, name in names.items())):
        found.setdefault(dist, {})[Version(Version(name).base_version)] = name
    return {dist: sorted(some.values(), key=Version) for dist, some in found.items()}


def _on(releases: list[str], values: Mapping[str, T]) -> dict[str, T | None]:
    return {release: values.get(release) for release in releases}
