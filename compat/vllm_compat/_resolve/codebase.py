"""A set of packages, as source."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.version import Version

from vllm_compat._declare.target import Target
from vllm_compat._resolve import canonical, parameters
from vllm_compat._resolve.lookup import Definition
from vllm_compat._resolve.modules import Module, find_in, find_installed
from vllm_compat._resolve.resolver import Resolver

VersionOf = Callable[[str], Version | None]


class Codebase(Resolver):
    """Upstream as removal conditions see it. Each file is parsed when it is first needed.

    Every answer is None where the source cannot decide it. `resolve` gives the reasons.
    """

    def __init__(
        self, find_top: Callable[[str], Module | None], version_of: VersionOf, *, complete: bool
    ) -> None:
        super().__init__(find_top, complete=complete)
        self._version_of = version_of

    @classmethod
    def installed(cls, version_of: VersionOf) -> Codebase:
        """Every package that this interpreter could import."""
        return cls(find_installed, version_of, complete=True)

    @classmethod
    def from_folders(
        cls, folders: Sequence[Path], versions: Mapping[str, Version | None] | None = None
    ) -> Codebase:
        """The packages in these folders. `versions` is by canonical distribution name."""
        return cls(lambda name: find_in(folders, name), (versions or {}).get, complete=False)

    def version(self, package: str) -> Version | None:
        return self._version_of(package)

    def exists(self, target: Target) -> bool | None:
        """Whether upstream has it. Unlike `resolve`, counts fields and instance attributes."""
        found = self.resolve(target)
        return found.is_field or found.exists

    def arguments(self, definition: Definition) -> ast.arguments | None:
        """The parameter list of a function or constructor, ``self`` included."""
        return parameters.arguments_of(self.classes, definition)

    def parameters(self, target: Target) -> Sequence[str] | None:
        lists: list[list[str]] = []
        for definition in self.resolve(target).definitions:
            if isinstance(definition.node, ast.Assign) and lists:
                continue  # As in f = cache(f).
            if (arguments := self.arguments(definition)) is None:
                return None
            lists.append(parameters.names(arguments))
        return lists[0] if lists and all(names == lists[0] for names in lists) else None

    def source(self, target: Target, *, annotations: bool = True) -> str | None:
        nodes = [_node(definition) for definition in self.resolve(target).definitions]
        if not nodes or None in nodes:
            return None
        try:
            return "\n".join(canonical.code(n, annotations=annotations) for n in nodes if n)
        except (RecursionError, ValueError):
            return None

    def fingerprint(self, target: Target) -> str | None:
        """A hash of the definition that is equal on every Python, or `ABSENT`."""
        found = self.resolve(target)
        if not found.is_defined:
            return canonical.ABSENT if found.exists is False else None
        parts: list[ast.AST | str] = []
        for definition in found.definitions:
            if definition.target.root != target.root:
                # Another package's code is no part of this release, and may not be at hand.
                parts.append(definition.target.name)
            elif node := _node(definition):
                parts.append(node)
            else:
                return None
        try:
            return canonical.fingerprint(parts)
        except RecursionError:
            return None

    @contextmanager
    def tracing(self) -> Iterator[set[str]]:
        """Collect the names of the modules, present or not, that decide the answers given."""
        self.classes.orders.clear()
        self._consulted = set()
        try:
            yield self._consulted
        finally:
            self._consulted = set()

    def digest(self, modules: Iterable[str]) -> str:
        """A hash of these modules' raw files. Nothing is parsed."""
        parts = []
        for name in sorted(modules):
            module = self.module(name)
            parts.append(f"{name} {module and canonical.digest(module.read())}")
        return canonical.digest("\n".join(parts).encode())


def _node(definition: Definition) -> ast.AST | None:
    if definition.module and definition.is_module:
        return definition.module.tree
    return definition.node
