"""Which releases a patch's ranges reach: gaps between them, and whether any release needs it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.version import Version

from vllm_compat._declare.patch import Patch, Variant
from vllm_compat._static.check.findings import Note
from vllm_compat._static.render import spans


def covered(variants: Iterable[Variant], release: Version) -> bool:
    return any(release in variant.versions for variant in variants)


def landmarks(variants: Iterable[Variant]) -> list[Version]:
    """The bounds of these ranges and the releases next to them, oldest first."""
    found = set()
    for variant in variants:
        for bound in re.findall(
            r"\d+(?:\.\d+)*", re.sub(r"[a-z+][^,]*", "", variant.versions.text)
        ):
            major, minor, micro = (*Version(bound).release, 0, 0)[:3]
            nearby = [(minor, micro), (minor, micro + 1), (minor + 1, 0), (max(minor - 1, 0), 0)]
            found |= {Version(bound), *(Version(f"{major}.{a}.{b}") for a, b in nearby)}
    return sorted(found)


def has_begun(variants: Sequence[Variant], release: Version) -> bool:
    """Whether the ranges cover this release or an older one."""
    older = (landmark for landmark in landmarks(variants) if landmark < release)
    return any(covered(variants, version) for version in (release, *older))


def gaps(patch: Patch, releases: Mapping[str, Iterable[Version]]) -> Iterator[Note]:
    """Releases that lie between two variants, of the patch or else of one target."""
    for package in dict.fromkeys(variant.package for variant in patch.variants):
        variants = [variant for variant in patch.variants if variant.package == package]
        points = sorted({*releases.get(package, ()), *landmarks(variants)})
        whole = _holes(variants, points)
        if whole:
            yield Note("gap", patch, f"no variant covers {package} {_spans(whole, points)}")
        for target in patch.targets:
            own = [variant for variant in variants if variant.target == target]
            if holes := [hole for hole in _holes(own, points) if hole not in whole]:
                detail = f"no variant of {target} covers {package} {_spans(holes, points)}"
                yield Note("gap", patch, detail)


def _holes(variants: list[Variant], points: list[Version]) -> list[Version]:
    inside = [point for point in points if covered(variants, point)] if len(variants) > 1 else []
    return [p for p in points if inside and inside[0] < p < inside[-1] and p not in inside]


def _spans(holes: list[Version], points: list[Version]) -> str:
    return spans([str(point) for point in points], {str(hole) for hole in holes})


def deletable(patch: Patch, obsolete: Mapping[Version, bool | None]) -> Iterator[Note]:
    """`obsolete` has every tracked release of the patch's distribution."""
    own = [variant for variant in patch.variants if variant.package == patch.package]
    everywhere = len(own) < len(patch.variants)  # Another distribution's range is not bounded here.
    if not obsolete or any(
        not holds and (everywhere or covered(own, release)) for release, holds in obsolete.items()
    ):
        return
    newest = max(obsolete)
    if obsolete[newest] or not any(v > newest and covered(own, v) for v in landmarks(own)):
        detail = "no tracked release needs it: on each it is obsolete or out of range. Delete it"
        yield Note("deletable", patch, detail)
