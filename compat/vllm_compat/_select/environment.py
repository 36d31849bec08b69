"""The vLLM, and the other packages, that patches are selected for. Nothing is imported."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from packaging.version import Version

from vllm_compat import _settings
from vllm_compat._declare.patch import Variant
from vllm_compat._declare.sources import Diff, SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM, release_of
from vllm_compat._resolve import Codebase, start_up_cache
from vllm_compat._select.installation import InstalledVersion, from_metadata, installed

if TYPE_CHECKING:
    from vllm_compat._resolve.edits import Rewritten

OVERRIDE = f"Set {_settings.VLLM_VERSION} to the release that this build is closest to"
_Answer = TypeVar("_Answer")


@cache
def _matrix() -> tuple[Version | None, frozenset[Version | None]]:
    from vllm_compat._select.matrix import (
        load_matrix,  # YAML stays unloaded while locks can answer.
    )

    matrix = load_matrix()
    return release_of(matrix.pinned), frozenset(release_of(r.vllm) for r in matrix.releases)


def pinned_release() -> Version | None:
    return _matrix()[0]


def is_tracked(release: Version | None) -> bool:
    return release in _matrix()[1]


def package_of(change: Variant | SourceChange) -> Target:
    return Target(change.root if isinstance(change, Diff) else change.target.root)


class Environment:
    """The `Upstream` that patches are selected for: this installation, or a named vLLM release."""

    def __init__(self, named: InstalledVersion | None = None) -> None:
        self.code = Codebase.installed(self.version)
        self._found: dict[str, InstalledVersion] = {VLLM: named} if named else {}
        #: Whether it is another vLLM than the installed one, so that its source is not at hand.
        self.is_elsewhere = bool(named and named.version != from_metadata(VLLM).version)
        #: The patches whose edits make way for those that overlap them.
        self.optional: set[str] = set()
        #: For each lock that was read, the releases of vLLM that it has.
        self.locked: list[Collection[Version]] = []
        self._rewritten: dict[object, Rewritten] = {}

    def found(self, package: str) -> InstalledVersion:
        if package not in self._found:
            self._found[package] = installed(package)
        return self._found[package]

    def version(self, package: str) -> Version | None:
        return self.found(package).release

    def is_untracked(self) -> bool:
        """Reading the matrix is slow, and a release that every lock has is known without it."""
        release = self.version(VLLM)
        is_locked = bool(self.locked) and all(release in releases for releases in self.locked)
        return not (is_locked or is_tracked(release))

    def label(self, package: str) -> str:
        return f"{package} {self.found(package).version or 'of unknown version'}"

    def lacks(self, change: Variant | SourceChange) -> bool:
        """Whether the distribution that a change is for is not there at all."""
        if change.package != VLLM:
            return not self.found(change.package).present
        root = package_of(change).root
        if root in (VLLM, "torch") and not self.is_elsewhere:
            return self.code.has_module(root) is False
        return bool(change.versions) and not self.found(VLLM).present

    def rewrite(self, patches: Mapping[str, Sequence[SourceChange]]) -> Rewritten:
        """The installed source with these patches' edits. The matcher loads with the first."""
        from vllm_compat._resolve.bytecode import compile_cached
        from vllm_compat._resolve.edits import rewrite

        key = tuple((name, *changes) for name, changes in patches.items())
        if key not in self._rewritten:
            self._rewritten[key] = rewrite(self.code, patches, compile_cached, self.optional)
        return self._rewritten[key]

    def not_reviewed(self, variant: Variant) -> str:
        known = "is not tracked" if self.version(variant.package) else "is no known release"
        override = f"{OVERRIDE}, or review" if variant.package == VLLM else "Review"
        return (
            f"{self.label(variant.package)} {known}, and its {variant.target.name} matches "
            f"no locked release. {override} it with 'vllm-compat check' and 'vllm-compat lock'"
        )

    def can_read(self, target: Target) -> bool:
        return not (self.is_elsewhere and target.root in (VLLM, "torch"))

    def exists(self, target: Target) -> bool | None:
        return self._ask(self.code.exists, target)

    def parameters(self, target: Target) -> Sequence[str] | None:
        return self._ask(self.code.parameters, target)

    def source(self, target: Target) -> str | None:
        return self._ask(self.code.source, target)

    def _ask(self, question: Callable[[Target], _Answer], target: Target) -> _Answer | None:
        """Where no lock answers, parse upstream once, and again only if its files change."""
        if not self.can_read(target):
            return None
        # This file's time stands for the version of the code that answers.
        key = f"{question.__name__} {target} {os.stat(__file__).st_mtime_ns}"
        answer: _Answer
        if stored := start_up_cache.load(key):
            answer, modules, digest = stored
            if self.code.digest(modules) == digest:
                return answer
        with self.code.tracing() as modules:
            answer = question(target)
            consulted = sorted(modules)
        start_up_cache.store(key, (answer, consulted, self.code.digest(consulted)))
        return answer
