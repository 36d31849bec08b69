"""Changes to upstream's text, as they are declared."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM, Range


@dataclass(frozen=True, eq=False)
class Edit:
    """One piece of text for another, inside a function, a class or a module."""

    target: Target
    old: str
    new: str
    versions: Range = field(default_factory=Range)
    #: The distribution that `versions` refers to.
    package: str = VLLM

    def __str__(self) -> str:
        return str(self.target)


@dataclass(frozen=True, eq=False)
class Diff:
    """A file that holds a unified diff. It is read when it is first matched."""

    path: Path
    versions: Range = field(default_factory=Range)
    #: The distribution that `versions` refers to, and whose files the diff changes.
    package: str = VLLM
    #: Pass over its C++ and data files, which whoever rewrites files on disk can change too.
    python_only: bool = False

    @property
    def root(self) -> str:
        """The import package at which the diff's paths start."""
        return self.package.replace("-", "_")

    def __str__(self) -> str:
        return self.path.name


SourceChange = Edit | Diff
