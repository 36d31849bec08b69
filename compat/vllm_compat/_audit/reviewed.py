"""Which release each variant of a pack was written for, or last reviewed on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from packaging.version import Version

from vllm_compat._declare.patch import Variant
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import release_of
from vllm_compat._errors import CompatError
from vllm_compat._fetch import Source
from vllm_compat._resolve import ABSENT
from vllm_compat._rules._case import Review
from vllm_compat._select.lock import Lock
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import fingerprint, symbol

#: Opens a published release, given its distribution and version.
Fetch = Callable[[str, str], Source]


class ReviewedCode:
    """The locked releases in a variant's range count as reviewed; else the oldest one given."""

    def __init__(self, releases: Sequence[Release], fetch: Fetch) -> None:
        self._releases, self._fetch = releases, fetch
        self._oldest: dict[tuple[Variant, Target], Release] = {}
        self._published: dict[tuple[str, str], Release | None] = {}

    def base_of(
        self, lock: Lock | None, variant: Variant, target: Target, release: Release
    ) -> tuple[Release, Review | None]:
        """The release itself, where no other is at hand. Releases must come oldest first."""
        locked = _locked(lock, variant, target, release)
        if not locked:
            return self._first(variant, target, release), None
        name = _nearest(list(locked), release.version)
        base = self._having(release, name, target, locked[name]) or release
        if variant.action == "add" and target == variant.target:
            return base, None
        return base, Review(frozenset(locked.values()), name)

    def _first(self, variant: Variant, target: Target, release: Release) -> Release:
        if variant.action == "add" or symbol(release, target).is_defined:
            self._oldest.setdefault((variant, target), release)
        if (variant, target) in self._oldest:
            return self._oldest[variant, target]
        # The previous release helps to tell where a name went.
        same = [other for other in self._releases if other.dist == release.dist]
        return same[max(same.index(release) - 1, 0)]

    def _having(self, release: Release, name: str, target: Target, known: str) -> Release | None:
        """A release of the same number may be a fork's, so the fingerprint decides."""
        for other in (release, *self._releases):
            is_namesake = (other.dist, other.version) == (release.dist, release_of(name))
            if is_namesake and fingerprint(other, target) == known:
                return other
        key = release.dist, name
        if key not in self._published:
            try:
                self._published[key] = Release(release.shelf, self._fetch(*key), release.vllm)
            except CompatError:  # Only the diff and the rules that compare are lost.
                self._published[key] = None
        published = self._published[key]
        return published if published and fingerprint(published, target) == known else None


def _locked(
    lock: Lock | None, variant: Variant, target: Target, release: Release
) -> dict[str, str]:
    """The target's fingerprints on the locked releases that the variant is for."""
    found: dict[str, str] = {}
    if lock is None or not lock.package_of(target):
        return found
    is_added = variant.action == "add" and target == variant.target
    for name in lock.releases(release.dist):
        version, known = release_of(name), lock.fingerprint(target, name)
        in_range = variant.package != release.dist or (version and version in variant.versions)
        if in_range and known and (is_added or known != ABSENT):
            found[name] = known
    return found


def _nearest(names: list[str], version: Version | None) -> str:
    earlier = [
        name for name in names if version is None or (release_of(name) or version) <= version
    ]
    return earlier[-1] if earlier else names[0]
