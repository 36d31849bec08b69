"""The releases that sites are good for: those that their guards and upstream's history allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

from vllm_compat._declare.target import Target
from vllm_compat._fix.timeline import Timeline, is_beyond
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import callees, fingerprint, symbol


@dataclass(frozen=True)
class Premise:
    """Something of upstream's that must stay as it is."""

    target: Target
    aspect: Literal["presence", "parameters", "code"]

    def state(self, release: Release) -> object:
        if self.aspect == "presence" or not symbol(release, self.target).is_defined:
            return symbol(release, self.target).exists
        has_parameters = self.aspect == "parameters" and callees(release, self.target)
        return has_parameters or fingerprint(release, self.target)


class History:
    """The tracked releases around the base. Around a checkout, those that the scan was given."""

    def __init__(self, timeline: Timeline, given: Sequence[Release]) -> None:
        self._timeline, self.base = timeline, timeline.centre
        self._given = sorted((r for r in given if r.version), key=lambda r: r.version or 0)
        self.versions = [release.version for release in self._given if release.version]
        if timeline.is_published:
            self.versions = timeline.versions

    def _beyond(self, start: Release, *, are_later: bool) -> Iterator[Release | None]:
        if self._timeline.is_published:
            yield from self._timeline.outwards(start, are_later=are_later)
            return
        for release in self._given if are_later else reversed(self._given):
            if is_beyond(release.version, start.version, are_later=are_later):
                yield release

    def anchor(self, allowed: frozenset[Version]) -> Release | None:
        """The base, or else the nearest release that the guards allow."""
        if self.base.version is None or self.base.version in allowed:
            return self.base
        are_later = any(version > self.base.version for version in allowed)
        for release in self._beyond(self.base, are_later=are_later) if allowed else ():
            if release and release.version in allowed:
                return release
        return None

    def range_of(
        self, anchor: Release, allowed: frozenset[Version], premises: list[Premise]
    ) -> str:
        if anchor.version is None:
            return ""
        ends = []
        for are_later in (False, True):
            end = anchor.version
            for release in self._beyond(anchor, are_later=are_later):
                if release is None or release.version is None or release.version not in allowed:
                    break
                if any(each.state(release) != each.state(anchor) for each in premises):
                    break
                end = release.version
            ends.append(end)
        first, last = ends
        if self._timeline.is_published and last >= max(self.versions):
            return f">={first}"
        return f"=={first}" if first == last else f">={first},<={last}"
