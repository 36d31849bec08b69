"""Sets of worlds, as bit masks, let one pass over the plugin answer for every release.

Each release has two worlds. In both, ``vllm.__version__`` is known. In the *exact* one so is vLLM's
source, which decides ``hasattr`` and ``try: import``. Code that is reached in the first alone is
thus skipped by a feature test, and code reached in neither by a version guard. One more world, in
which nothing is known, keeps the branches for all other releases in sight.

What the trace records has a third bit for each release, *decided*. It is missing where the way to
the code leads through a test of the release that could not be evaluated.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._upstream.moves import certain_move
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import Symbol, on_its_class, split, symbol

EVERYWHERE = -1
ELSEWHERE = 1


def by_version(release: int) -> int:
    return 2 << 3 * release


def exact(release: int) -> int:
    return 4 << 3 * release


def decided(release: int) -> int:
    return 8 << 3 * release


def both(release: int) -> int:
    return by_version(release) | exact(release)


def in_vllm(dotted: str) -> bool:
    return dotted == "vllm" or dotted.startswith("vllm.")


class Presence(NamedTuple):
    present: int
    absent: int


class Worlds:
    """The releases of one trace, asked about dotted names as a plugin writes them.

    The first is the base, which knows the modules that a later one has lost.
    """

    def __init__(self, releases: Sequence[Release]) -> None:
        self.releases = releases
        self.exact = sum(map(exact, range(len(releases))))
        self.all = ELSEWHERE + sum(map(both, range(len(releases))))
        self._targets: dict[tuple[Release, str], Target] = {}

    def marked(self, worlds: int, undecided: int = 0) -> int:
        """These worlds with their *decided* bits."""
        return worlds & self.all | (worlds & self.exact & ~undecided) << 1

    def written(self, release: Release, dotted: str) -> Target:
        if (release, dotted) not in self._targets:
            self._targets[release, dotted] = split(dotted, release, self.releases[0])
        return self._targets[release, dotted]

    def followed(self, release: Release, dotted: str) -> Target:
        """Through a move, so that one broken import does not hide what is wrong with the uses."""
        target, base = self.written(release, dotted), self.releases[0]
        top = Target(target.module, target.path[:1])
        if release is base or not top.path or symbol(release, top).exists is not False:
            return target
        new = certain_move(release, top, base) if symbol(base, top).origins else None
        return Target(new.module, (*new.path, *target.path[1:])) if new and new.path else target

    def module_or_symbol(self, release: Release, dotted: str, is_module: bool) -> Target:
        return Target(dotted) if is_module else self.written(release, dotted)

    def target(self, release: Release, dotted: str) -> Target:
        return on_its_class(release, self.written(release, dotted))

    def find(self, release: Release, dotted: str) -> Symbol:
        return symbol(release, self.target(release, dotted))

    def presence(self, dotted: str) -> Presence:
        """Where a name of vLLM's is known to exist, and where it is known not to."""
        present = absent = 0
        for index, release in enumerate(self.releases if in_vllm(dotted) else ()):
            found = self.find(release, dotted)
            present |= exact(index) if found.exists else 0
            absent |= exact(index) if found.is_gone else 0
        return Presence(present, absent)

    def is_module(self, dotted: str) -> bool:
        return any(release.has_module(dotted) for release in self.releases)

    def home(self, dotted: str) -> str | None:
        """The module that defines it."""
        for release in self.releases if in_vllm(dotted) else ():
            for origin in self.find(release, dotted).origins:
                return origin.target.module
        return None

    def defined(self, dotted: str) -> int:
        """Where it is a module, class or function, and so is true and is not None."""
        worlds = 0
        for index, release in enumerate(self.releases if in_vllm(dotted) else ()):
            if self.find(release, dotted).is_a("module", "class", "function"):
                worlds |= exact(index)
        return worlds
