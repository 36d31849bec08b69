"""Sets of worlds, as bit masks, let one pass over the plugin answer for every release.

Each release has two worlds. In both, ``vllm.__version__`` is known. In the *exact* one so is vLLM's
source, which decides ``hasattr`` and ``try: import``. Code that is reached in the first alone is
thus skipped by a feature test, and code reached in neither by a version guard. One more world, in
which nothing is known, keeps the branches for all other releases in sight.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

EVERYWHERE = -1
ELSEWHERE = 1


def by_version(release: int) -> int:
    return 2 << 2 * release


def exact(release: int) -> int:
    return 4 << 2 * release


def in_vllm(dotted: str) -> bool:
    return dotted == "vllm" or dotted.startswith("vllm.")


class Release(Protocol):
    """What the tracer asks about one release of vLLM."""

    @property
    def version(self) -> str | None: ...

    def has(self, dotted: str) -> bool | None: ...

    def is_module(self, dotted: str) -> bool: ...

    def home(self, dotted: str) -> str | None:
        """The module that defines it."""

    def defines(self, dotted: str) -> bool:
        """Whether it is a module, class or function, and so is true and is not None."""


class Presence(NamedTuple):
    present: int
    absent: int


class Worlds:
    def __init__(self, releases: Sequence[Release]) -> None:
        self.releases = releases
        self.all = by_version(len(releases)) - 1
        self.exact = sum(exact(i) for i in range(len(releases)))

    def presence(self, dotted: str) -> Presence:
        """Where a name of vLLM's is known to exist, and where it is known not to."""
        answers = [release.has(dotted) for release in self.releases] if in_vllm(dotted) else []
        return Presence(
            sum(exact(i) for i, answer in enumerate(answers) if answer),
            sum(exact(i) for i, answer in enumerate(answers) if answer is False),
        )

    def is_module(self, dotted: str) -> bool:
        return any(release.is_module(dotted) for release in self.releases)

    def home(self, dotted: str) -> str | None:
        homes = (release.home(dotted) for release in self.releases if in_vllm(dotted))
        return next(filter(None, homes), None)

    def defined(self, dotted: str) -> int:
        if not in_vllm(dotted):
            return 0
        return sum(exact(i) for i, release in enumerate(self.releases) if release.defines(dotted))
