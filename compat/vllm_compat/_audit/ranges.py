"""Which releases a patch's ranges reach: gaps between them, and whether any release needs it."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from packaging.version import Version

from vllm_compat._declare.patch import Patch, Variant
from vllm_compat._declare.sources import SourceChange

Ranged = Sequence[Variant | SourceChange]


def span(labels: Sequence[str]) -> str:
    return labels[0] if len(labels) == 1 else f"{labels[0]}..{labels[-1]}"


def spans(labels: Sequence[str], chosen: Container[str]) -> str:
    """Some of these labels, with neighbours joined: ``0.11.0..0.14.1, 0.18.0``."""
    runs = groupby(labels, key=chosen.__contains__)
    return ", ".join(span(list(run)) for is_chosen, run in runs if is_chosen)


def covered(changes: Ranged, release: Version) -> bool:
    return any(release in change.versions for change in changes)


def landmarks(changes: Ranged) -> list[Version]:
    """The bounds of these ranges and the releases next to them, oldest first."""
    found = set()
    for text in {change.versions.text for change in changes}:
        without_suffixes = re.sub(r"[a-z+][^,]*", "", text)
        for bound in re.findall(r"\d+(?:\.\d+)*", without_suffixes):
            major, minor, micro = (*Version(bound).release, 0, 0)[:3]
            nearby = [(minor, micro), (minor, micro + 1), (minor + 1, 0), (max(minor - 1, 0), 0)]
            found |= {Version(bound), *(Version(f"{major}.{a}.{b}") for a, b in nearby)}
    return sorted(found)


def has_begun(changes: Ranged, release: Version) -> bool:
    """Whether the ranges cover this release or an older one."""
    older = (landmark for landmark in landmarks(changes) if landmark < release)
    return any(covered(changes, version) for version in (release, *older))


def goes_on(changes: Ranged, release: Version) -> bool:
    """Whether the ranges cover a newer release."""
    return any(version > release and covered(changes, version) for version in landmarks(changes))


def gaps(patch: Patch, releases: Mapping[str, Iterable[Version]]) -> Iterator[str]:
    """Releases that lie between two variants, of the patch or else of one target."""
    for package in dict.fromkeys(change.package for change in patch.changes):
        changes = [change for change in patch.changes if change.package == package]
        points = sorted({*releases.get(package, ()), *landmarks(changes)})
        whole = _holes(changes, points)
        if whole:
            yield f"no variant covers {package} {_spans(whole, points)}"
        by_target: dict[object, list[Variant]] = {}
        for variant in patch.variants:
            if variant.package == package:
                by_target.setdefault(variant.target, []).append(variant)
        for target, own in by_target.items():
            holes = [hole for hole in _holes(own, points) if hole not in whole]
            if holes:
                yield f"no variant of {target} covers {package} {_spans(holes, points)}"


def _holes(changes: Ranged, points: list[Version]) -> list[Version]:
    if len(changes) < 2:
        return []
    inside = [point for point in points if covered(changes, point)]
    return [p for p in points if inside and inside[0] < p < inside[-1] and p not in inside]


def _spans(holes: list[Version], points: list[Version]) -> str:
    return spans([str(point) for point in points], {str(hole) for hole in holes})


def is_deletable(patch: Patch, obsolete: Mapping[Version, bool | None]) -> bool:
    """`obsolete` has every tracked release of the patch's distribution."""
    own = [change for change in patch.changes if change.package == patch.package]
    is_unbounded = len(own) < len(patch.changes)  # Another distribution's range says nothing here.
    for release, holds in obsolete.items():
        if not holds and (is_unbounded or covered(own, release)):
            return False
    return bool(obsolete) and bool(obsolete[max(obsolete)] or not goes_on(own, max(obsolete)))
