"""Checking packs against releases."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from vllm_compat._declare.patch import Patch, Variant
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM, release_of
from vllm_compat._resolve import Codebase
from vllm_compat._select.lock import Lock, read_lock
from vllm_compat._select.matrix import load_matrix
from vllm_compat._select.packs import Pack
from vllm_compat._static.check import coverage
from vllm_compat._static.check.columns import Column, one_by_one
from vllm_compat._static.check.findings import Finding, Note, Report
from vllm_compat._static.check.fit import Fit, judge_addition
from vllm_compat._static.check.replacements import own_code, unwrapped
from vllm_compat._static.check.reviews import Fetch, Reviews
from vllm_compat._static.definitions import judge_presence
from vllm_compat._static.render import span
from vllm_compat._static.snapshot import Snapshot
from vllm_compat._static.verdicts import OK, Judgement, Verdict, combined


def lock_of(pack: Pack) -> Lock | None:
    path = pack.lock_path
    return read_lock(path) if path and path.exists() else None


def check(packs: Sequence[Pack], columns: Sequence[Column], fetch: Fetch) -> Report:
    report = Report([patch for pack in packs for patch in pack.patches], list(columns))
    reviews, matrix = Reviews(columns, fetch), load_matrix()
    tracked = {VLLM: [release.vllm for release in matrix.releases], **matrix.companions}
    checks = []
    for pack in packs:
        lock, code = lock_of(pack), own_code(_roots(pack))
        checks += [_PatchCheck(patch, lock, code, columns, reviews) for patch in pack.patches]
    for column in one_by_one(columns):
        now = column.open()
        for one in checks:
            report.findings += one.findings(column, now.trimmed())
    order = {patch: index for index, patch in enumerate(report.patches)}
    report.findings.sort(key=lambda f: (order[f.patch], f.patch.targets.index(f.target)))
    report.notes += [note for one in checks for note in one.notes(tracked)]
    return report


def _roots(pack: Pack) -> set[str]:
    """The top-level packages that hold the pack's own code."""
    names = {pack.name}
    for patch in pack.patches:
        for variant in patch.variants:
            value = unwrapped(variant.implementation)
            is_named = isinstance(value, Target)
            names.add(value.module if is_named else getattr(value, "__module__", None) or pack.name)
    return {name.partition(".")[0] for name in names} - {VLLM, "torch"}


class _PatchCheck:
    def __init__(
        self,
        patch: Patch,
        lock: Lock | None,
        code: Codebase,
        columns: Sequence[Column],
        reviews: Reviews,
    ) -> None:
        self.patch, self.lock, self.columns, self.reviews = patch, lock, columns, reviews
        self._fits = {variant: Fit(variant, code) for variant in patch.variants}
        self._homes = {variant: self._columns_for(variant) for variant in patch.variants}
        self._obsolete: dict[Version, bool | None] = {}
        self._uncovered: list[str] = []
        self._assumed: list[Note] = []

    def _columns_for(self, variant: Variant) -> set[Column]:
        """Those that hold its target, or else those of the distribution that its range is for."""
        own = {column for column in self.columns if column.dist == variant.package}
        if variant.package != VLLM or variant.target.root == VLLM:
            return own
        return {column for column in self.columns if column.holds(variant.target.root)} or own

    def findings(self, column: Column, now: Snapshot) -> Iterator[Finding]:
        patch = self.patch
        here = [
            variant
            for variant in patch.variants
            if column in self._homes[variant]
            or (variant.repairs and column.holds(variant.repairs.root))
        ]
        if not here:
            return
        package = here[0].package
        release = now.version(package) or self._assume(column, now, here)
        chosen = [v for v in here if (now.version(v.package) or release) in v.versions]
        # Before a patch's time, a condition such as missing() holds without meaning anything.
        if not chosen and not coverage.has_begun(here, release):
            return
        holds = patch.remove_when.holds(now, patch.package)
        if column.dist == patch.package and column.release:
            self._obsolete[column.release] = holds and self._obsolete.get(column.release, True)
        if holds:
            obsolete = Judgement(Verdict.OBSOLETE, f"no longer needed: {patch.removal}")
            for target in dict.fromkeys(variant.target for variant in chosen or here):
                yield Finding(patch, target, column, obsolete)
            return
        if not chosen and not any(
            version > release and coverage.covered(here, version)
            for version in coverage.landmarks(here)
        ):
            self._uncovered.append(column.label)
        undecided = self._undecided(now) if holds is None else OK
        for variant in chosen:
            judgement = combined([*self._judge(variant, column, now), undecided])
            yield Finding(patch, variant.target, column, judgement)

    def _judge(self, variant: Variant, column: Column, now: Snapshot) -> Iterator[Judgement]:
        target, fit, reviews = variant.target, self._fits[variant], self.reviews
        repaired = (
            variant.repairs if variant.repairs and column.holds(variant.repairs.root) else None
        )
        if repaired:
            found = reviews.judge(self.lock, variant, repaired, column, now)
            yield replace(found, detail=f"it repairs {repaired}: {found.detail or 'unchanged'}")
        if now.has_module(target.root) is None:
            detail = f"{target.root} was not given, so the target was not checked (see --with)"
            yield Judgement(Verdict.OK if repaired else Verdict.UNKNOWN, detail)
        elif variant.action == "add":
            yield judge_addition(now, target, reviews.before(column))
        else:
            yield reviews.judge(self.lock, variant, target, column, now)
        yield fit.calls(now)
        for need, gone in fit.imports(now):
            found = judge_presence(now, gone, reviews.base(self.lock, variant, target, column))
            yield replace(found, detail=f"{need.place} uses {gone.dotted}, but {found.detail}")

    def _undecided(self, now: Snapshot) -> Judgement:
        """A condition on a package or version that was not given does not spoil the verdict."""
        given = [t for t in self.patch.remove_when.targets() if now.has_module(t.root)]
        reasons = [found.reason for t in given if (found := now.resolve(t)).exists is None]
        if not given or (not reasons and now.version(self.patch.package) is None):
            return Judgement(Verdict.OK, "the removal condition was not judged")
        reason = reasons[0] if reasons else self.patch.removal
        return Judgement(Verdict.UNKNOWN, f"the removal condition cannot be decided: {reason}")

    def _assume(self, column: Column, now: Snapshot, variants: list[Variant]) -> Version:
        """The release to choose variants by, for a checkout that has no version."""
        lock, package = self.lock, variants[0].package
        current = {variant.target: now.fingerprint(variant.target) for variant in variants}
        alike = [
            release
            for name in (lock.releases(package) if lock else ())
            if lock and all(f and lock.fingerprint(t, name) == f for t, f in current.items())
            if (release := release_of(name))
        ]
        newest = [v for v in coverage.landmarks(variants) if coverage.covered(variants, v)]
        if any(variant.versions for variant in variants):
            how = f"it matches {alike[-1]} in the lock" if alike else "the newest range was used"
            detail = f"{column.label} has no version: {how}"
            self._assumed.append(Note("assumed", self.patch, detail))
        return (alike or newest or [Version("0")])[-1]

    def notes(self, matrix: dict[str, Sequence[str]]) -> Iterator[Note]:
        patch, lock = self.patch, self.lock
        tracked = {
            package: {
                *filter(None, map(release_of, (lock and lock.releases(package)) or names)),
                *(c.release for c in self.columns if c.dist == package and c.release),
            }
            for package in {patch.package, *(variant.package for variant in patch.variants)}
            for names in [matrix.get(package, ())]
        }
        yield from coverage.gaps(patch, tracked)
        yield from coverage.deletable(patch, {r: self._was(r) for r in tracked[patch.package]})
        if self._uncovered:
            detail = f"its ranges end before {span(self._uncovered)}, yet it is not obsolete there"
            yield Note("uncovered", patch, detail)
        yield from self._assumed
        for package in sorted({v.package for v in patch.variants if not self._homes[v]}):
            detail = f"no release of {package} was given; use --matrix or --with"
            yield Note("not-checked", patch, detail)
        held = [t for t in patch.targets if any(c.holds(t.root) for c in self.columns)]
        if lock and held and not (lock.condition(patch) and all(map(lock.package_of, held))):
            yield Note("not-locked", patch, "it is new or edited; run 'vllm-compat lock'")

    def _was(self, release: Version) -> bool | None:
        """Whether it is obsolete on a release: by this run, by the lock, or by the number alone."""
        if release in self._obsolete:
            return self._obsolete[release]
        if self.lock and (locked := self.lock.obsolete(self.patch, release)) is not None:
            return locked
        package = self.patch.package
        return self.patch.remove_when.holds(Codebase.from_folders([], {package: release}), package)
