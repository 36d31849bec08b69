"""What a target looked like when its patch was reviewed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

from packaging.version import Version

from vllm_compat._declare.patch import Variant
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import release_of
from vllm_compat._errors import CompatError
from vllm_compat._fetch import Source
from vllm_compat._resolve import ABSENT
from vllm_compat._select.lock import Lock
from vllm_compat._static.check.columns import Column
from vllm_compat._static.definitions import diff, judge_presence
from vllm_compat._static.snapshot import Snapshot
from vllm_compat._static.verdicts import Judgement, Verdict, combined

#: Opens a published release, given its distribution and version.
Fetch = Callable[[str, str], Source]


class Reviews:
    """The locked releases in a variant's range count as reviewed; else the oldest one given."""

    def __init__(self, columns: Sequence[Column], fetch: Fetch) -> None:
        self._columns, self._fetch = columns, fetch
        self._oldest: dict[tuple[Variant, Target], tuple[Column, str]] = {}
        self._published: dict[tuple[str, str], Column | None] = {}
        self._recent = lru_cache(maxsize=3)(Column.open)

    def _open(self, column: Column) -> Snapshot:
        return self._recent(column).trimmed()

    def judge(
        self, lock: Lock | None, variant: Variant, target: Target, column: Column, now: Snapshot
    ) -> Judgement:
        """Presence and body. Columns must come oldest first."""
        current = now.fingerprint(target)
        if current is None or current == ABSENT:
            base = self.base(lock, variant, target, column) if current else None
            presence = judge_presence(now, target, base)
            is_opaque = presence.verdict is Verdict.OK
            return Judgement(Verdict.UNKNOWN, "its code cannot be read") if is_opaque else presence
        presence = judge_presence(now, target)
        if locked := _locked(lock, variant, target, column):
            reviewed, since = set(locked.values()), _nearest(list(locked), column.release)
        else:
            oldest, known = self._oldest.setdefault((variant, target), (column, current))
            reviewed, since = {known}, oldest.label
        if current in reviewed:
            return presence
        base = self.base(lock, variant, target, column)
        detail = f"changed since {since}" + (
            "" if base else ", whose source is not at hand to diff"
        )
        changed = Judgement(Verdict.BODY, detail, diff=diff(base, now, target) if base else None)
        return combined([presence, changed])

    def base(
        self, lock: Lock | None, variant: Variant, target: Target, column: Column
    ) -> Snapshot | None:
        """The reviewed source nearest to a column."""
        if not (locked := _locked(lock, variant, target, column)):
            oldest = self._oldest.get((variant, target))
            return self._open(oldest[0]) if oldest else self.before(column)
        name = _nearest(list(locked), column.release)
        # A release of the same number may be a fork's, so the fingerprint decides.
        for other in self._columns:
            is_namesake = (other.dist, other.release) == (column.dist, release_of(name))
            if is_namesake and self._open(other).fingerprint(target) == locked[name]:
                return self._open(other)
        published = self._fetched(column, name)
        fits = published and self._open(published).fingerprint(target) == locked[name]
        return self._open(published) if published and fits else None

    def before(self, column: Column) -> Snapshot | None:
        """The previous release given, which helps to tell where a name went."""
        same = [other for other in self._columns if other.dist == column.dist]
        return self._open(same[at - 1]) if (at := same.index(column)) else None

    def _fetched(self, column: Column, name: str) -> Column | None:
        key = (column.dist, name)
        if key not in self._published:
            try:
                self._published[key] = Column(self._fetch(*key), column.vllm)
            except CompatError:  # Only the diff is lost.
                self._published[key] = None
        return self._published[key]


def _locked(lock: Lock | None, variant: Variant, target: Target, column: Column) -> dict[str, str]:
    """The target's fingerprints on the locked releases that the variant is for."""
    found = {}
    for name in lock.releases(column.dist) if lock and lock.package_of(target) else ():
        release, known = release_of(name), lock and lock.fingerprint(target, name)
        in_range = variant.package != column.dist or (release and release in variant.versions)
        if in_range and known and known != ABSENT:
            found[name] = known
    return found


def _nearest(names: list[str], release: Version | None) -> str:
    earlier = [n for n in names if release is None or (release_of(n) or release) <= release]
    return earlier[-1] if earlier else names[0]
