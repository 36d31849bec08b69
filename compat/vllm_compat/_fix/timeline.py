"""The tracked releases before and after one of them. Each is fetched when it is first needed."""

from __future__ import annotations

import argparse
import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from packaging.version import Version

from vllm_compat._errors import CompatError
from vllm_compat._fetch import open_sources
from vllm_compat._select.matrix import load_matrix
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.releases import vllm_release


class Timeline:
    """A checkout or a wheel may be anything, so it stands alone."""

    def __init__(self, centre: Release, args: argparse.Namespace) -> None:
        self.centre, self._args = centre, args
        self.is_published = bool(centre.version) and centre.label in (
            centre.source.version,
            "installed",
        )
        self._tracked = [release.vllm for release in load_matrix().releases]
        self._opened: dict[str, Release | None] = {centre.label: centre}

    @property
    def versions(self) -> list[Version]:
        return [Version(Version(label).base_version) for label in self._tracked]

    def _labels(self, start: Release, *, are_later: bool) -> list[str]:
        found = []
        for label, version in zip(self._tracked, self.versions, strict=True):
            if self.is_published and is_beyond(version, start.version, are_later=are_later):
                found.append(label)
        return found if are_later else found[::-1]

    @cached_property
    def onwards(self) -> list[Release]:
        """The centre and all that follow. It is an error if one cannot be had."""
        sources = open_sources(self._labels(self.centre, are_later=True), self._args)
        return [self.centre, *(vllm_release(self.centre.shelf, source) for source in sources)]

    def outwards(self, start: Release, *, are_later: bool) -> Iterator[Release | None]:
        """Away from `start`. None stands for one that cannot be had, as when offline."""
        for label in self._labels(start, are_later=are_later):
            if label not in self._opened:
                try:
                    [source] = open_sources([label], self._args)
                    self._opened[label] = vllm_release(self.centre.shelf, source)
                except CompatError:
                    self._opened[label] = None
            yield self._opened[label]


def is_beyond(version: Version | None, start: Version | None, *, are_later: bool) -> bool:
    if version is None or start is None:
        return False
    return version > start if are_later else version < start


def renumbered(release: Release, version: Version) -> Release:
    """The same code under another number, to learn what a version test makes of that number."""
    twin = copy.copy(release)
    twin.key = release.key  # So that the two share their answers.
    twin.source = replace(release.source, version=str(version), label=str(version))
    twin.sources, twin.version, twin.label = (twin.source,), version, str(version)
    return twin
