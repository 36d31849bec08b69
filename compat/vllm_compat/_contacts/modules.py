"""What a plugin's files are called when they are imported.

The layout alone does not say: ``a/b/__init__.py`` is ``b`` if ``a`` is a source folder and ``a.b``
if it is a namespace package, and an ``__init__.py`` can be a stray. So the plugin's own imports
decide, and the layout only where they are silent.
"""

from __future__ import annotations

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from vllm_compat._fetch.layout import is_project

_FOREIGN = {"vllm", *sys.stdlib_module_names}


def module_name(path: Path, root: Path) -> str:
    parts = path.relative_to(root).with_suffix("").parts
    if parts[-1] == "__init__" and len(parts) > 1:
        parts = parts[:-1]
    return ".".join(parts)


class ImportRoots:
    def __init__(self, top: Path, trees: Mapping[Path, ast.Module]) -> None:
        """`top` is the folder that was given, and `trees` holds the files below it."""
        self._top = top
        #: For each top-level name that is imported, the names that are taken from it.
        self._imported: dict[str, set[str]] = defaultdict(set)
        #: The folders that relative imports start from, which must therefore be packages.
        self._relative_bases: set[Path] = set()
        self._members: dict[Path, set[str]] = defaultdict(set)
        self._roots: dict[Path, Path] = {}
        for path, tree in trees.items():
            for member in (path.with_suffix(""), *path.parents):
                self._members[member.parent].add(member.name)
            for node in _imports(tree):
                self._note(path, node)

    def of(self, path: Path) -> Path:
        """The folder that must be on ``sys.path`` to import this file."""
        folder = path.parent
        if folder not in self._roots:
            chain = [*reversed(folder.parents), folder][1:]
            self._roots[folder] = self._by_imports(chain) or self._by_layout(chain)
        return self._roots[folder]

    def _note(self, path: Path, node: ast.Import | ast.ImportFrom) -> None:
        names = [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            if node.level:
                self._relative_bases.update(path.parents[node.level - 1 : node.level])
                return
            names = [f"{node.module}.{name}" for name in names]
        for name in names:
            first, *rest = name.split(".")
            if first not in _FOREIGN:
                self._imported[first].update(rest[:1])

    def _by_imports(self, chain: list[Path]) -> Path | None:
        """The parent of the outermost folder that the plugin imports by its name."""
        for place, folder in enumerate(chain):
            # A checkout is often called like the package in it.
            namesakes = [inner for inner in chain[place + 1 :] if inner.name == folder.name]
            evidence = self._evidence(folder)
            if evidence and all(self._evidence(inner) < evidence for inner in namesakes):
                return folder.parent
            may_be_stray = self._top.is_relative_to(folder) and folder not in self._relative_bases
            if self._is_package(folder) and not may_be_stray:
                break  # What is inside only shares a name with a library, as ops/triton/ does.
        return None

    def _evidence(self, folder: Path) -> int:
        if folder.name not in self._imported:
            return 0
        return len(self._imported[folder.name] & self._members[folder]) + _has_init(folder)

    def _by_layout(self, chain: list[Path]) -> Path:
        if self._is_package(self._top):
            root = self._top
            while root.name and self._is_package(root):
                root = root.parent
            return root
        inside = [folder for folder in chain if self._top in folder.parents]
        root = self._top
        for folder in inside:
            if self._is_package(folder):
                return root if root.name == "src" else folder.parent
            if folder.name == "src" or is_project(folder):
                root = folder
        return root

    def _is_package(self, folder: Path) -> bool:
        if folder.name == "src" or is_project(folder):
            return False
        return folder in self._relative_bases or (folder.name.isidentifier() and _has_init(folder))


def _has_init(folder: Path) -> bool:
    return os.path.exists(folder / "__init__.py") or os.path.exists(folder / "__init__.pyi")


def _imports(tree: ast.Module) -> Iterator[ast.Import | ast.ImportFrom]:
    """Quicker than ``ast.walk``, as it enters no expression."""
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif not isinstance(node, ast.Assign | ast.Expr | ast.Return):
            for block in ("body", "orelse", "handlers", "finalbody", "cases"):
                waiting += getattr(node, block, ())
