"""Which variants of a declared patch are for which release, and the notes on its ranges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from vllm_compat._audit import ranges
from vllm_compat._declare.patch import Patch, Variant
from vllm_compat._declare.sources import SourceChange
from vllm_compat._declare.versions import VLLM, release_of
from vllm_compat._resolve import Codebase
from vllm_compat._select.lock import Lock
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import ConditionFacts, fingerprint


class Choice(NamedTuple):
    """What a patch has for one release."""

    #: All that are for its distribution, and those of them whose range covers it.
    candidates: list[Variant | SourceChange]
    chosen: list[Variant | SourceChange]
    is_obsolete: bool


class PatchPlan:
    def __init__(self, patch: Patch, lock: Lock | None, releases: Sequence[Release]) -> None:
        self.patch, self.lock, self._releases = patch, lock, releases
        self._homes = {change: self._releases_for(change) for change in patch.changes}
        self._obsolete: dict[Version, bool | None] = {}
        self._assumed: list[str] = []
        #: The releases past its ranges on which it is not obsolete.
        self.uncovered: list[Release] = []
        self.choices = {r: choice for r in releases if (choice := self._choose(r))}

    def _releases_for(self, change: Variant | SourceChange) -> list[Release]:
        """Those that hold its target, or else those of the distribution that its range is for."""
        own = [release for release in self._releases if release.dist == change.package]
        if not isinstance(change, Variant) or change.package != VLLM or change.target.root == VLLM:
            return own
        return [release for release in self._releases if release.holds(change.target.root)] or own

    def _choose(self, release: Release) -> Choice | None:
        patch, here = self.patch, []
        for change in patch.changes:
            repairs = change.repairs if isinstance(change, Variant) else None
            if release in self._homes[change] or (repairs and release.holds(repairs.root)):
                here.append(change)
        if not here:
            return None
        version = release.version_of(here[0].package) or self._assume(release, here)
        chosen = [c for c in here if (release.version_of(c.package) or version) in c.versions]
        # Before a patch's time, a condition such as missing() holds without meaning anything.
        if not chosen and not ranges.has_begun(here, version):
            return Choice(here, [], False) if patch.required else None
        holds = patch.remove_when.holds(ConditionFacts(release), patch.package)
        if release.dist == patch.package and release.version:
            self._obsolete[release.version] = holds and self._obsolete.get(release.version, True)
        if not chosen and not holds and not ranges.goes_on(here, version):
            self.uncovered.append(release)
        return Choice(here, chosen, bool(holds))

    def _assume(self, release: Release, changes: list[Variant | SourceChange]) -> Version:
        """The version to choose variants by, for a checkout that has none."""
        targets = [change.target for change in changes if isinstance(change, Variant)]
        alike: list[Version] = []
        for name in self.lock.releases(changes[0].package) if self.lock and targets else ():
            pairs = [
                (fingerprint(release, t), self.lock and self.lock.fingerprint(t, name))
                for t in targets
            ]
            if all(current and current == locked for current, locked in pairs):
                alike += filter(None, [release_of(name)])
        newest = [
            version for version in ranges.landmarks(changes) if ranges.covered(changes, version)
        ]
        if any(change.versions for change in changes):
            how = f"it matches {alike[-1]} in the lock" if alike else "the newest range was used"
            self._assumed.append(f"{release.label} has no version: {how}")
        return (alike or newest or [Version("0")])[-1]

    def notes(self, matrix: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str]]:
        """Each as its kind and its detail."""
        patch, lock = self.patch, self.lock
        packages = {patch.package, *(change.package for change in patch.changes)}
        tracked = {package: self._tracked(package, matrix) for package in packages}
        for detail in ranges.gaps(patch, tracked):
            yield "gap", detail
        if always := self.never_applies(matrix):
            yield "never-applies", always
        if ranges.is_deletable(patch, {v: self._was_obsolete(v) for v in tracked[patch.package]}):
            yield (
                "deletable",
                "no tracked release needs it: on each it is obsolete or out of range. Delete it",
            )
        if self.uncovered:
            where = ranges.span([release.label for release in self.uncovered])
            yield "uncovered", f"its ranges end before {where}, yet it is not obsolete there"
        for detail in self._assumed:
            yield "assumed", detail
        for package in sorted({c.package for c in patch.changes if not self._homes[c]}):
            yield "not-checked", f"no release of {package} was given; use --matrix or --with"
        held = [t for t in patch.targets if any(r.holds(t.root) for r in self._releases)]
        if lock and held and not (lock.condition(patch) and all(map(lock.package_of, held))):
            yield "not-locked", "it is new or edited; run 'vllm-compat lock'"

    def never_applies(self, matrix: Mapping[str, Sequence[str]]) -> str | None:
        """Says so if the condition has held since the ranges began, as a mistyped one does."""
        patch = self.patch
        own = [change for change in patch.changes if change.package == patch.package]
        tracked = sorted(self._tracked(patch.package, matrix))
        answers = {v: self._was_obsolete(v) for v in tracked if not own or ranges.covered(own, v)}
        held = [version for version, holds in answers.items() if holds]
        if not held or held[0] != min(answers):
            return None
        for version, holds in answers.items():
            if holds is False or (holds is None and version in self._obsolete):
                return None
        which = "tracked" if len(held) == len(answers) else "checked"
        return (
            f"its removal condition holds on every {which} release in its range "
            f"({ranges.span([str(version) for version in held])}), so it never applies: "
            f"{patch.removal}. Look for a typo in the condition"
        )

    def _tracked(self, package: str, matrix: Mapping[str, Sequence[str]]) -> set[Version]:
        names = (self.lock and self.lock.releases(package)) or matrix.get(package, ())
        given = [release.version for release in self._releases if release.dist == package]
        return set(filter(None, [*map(release_of, names), *given]))

    def _was_obsolete(self, version: Version) -> bool | None:
        """By this run, by the lock, or by the number alone."""
        if version in self._obsolete:
            return self._obsolete[version]
        if self.lock and (locked := self.lock.obsolete(self.patch, version)) is not None:
            return locked
        package = self.patch.package
        return self.patch.remove_when.holds(Codebase.from_folders([], {package: version}), package)
