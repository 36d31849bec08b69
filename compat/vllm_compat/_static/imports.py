"""Do a module's imports from upstream still resolve?"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Codebase, Module
from vllm_compat._resolve.scopes import DefNode, last_name, truth
from vllm_compat._static.snapshot import Snapshot

_CATCHES = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException", ""}
_VERSION_TEST = re.compile(r"version|release|hasattr|getattr|find_spec|has_|\bv?\d+_\d+", re.I)


class Import(NamedTuple):
    """One imported name. `target` has an empty path for ``import a.b`` and ``from a import *``."""

    target: Target
    line: int
    #: The tests of the enclosing ``if`` statements, each with the value that leads here.
    tests: tuple[tuple[ast.expr, bool], ...] = ()
    #: Whether an ImportError is caught.
    is_caught: bool = False
    #: In an ``except ImportError`` block: the imports whose failure leads here.
    fallback_for: tuple[Target, ...] = ()
    in_function: bool = False

    @property
    def is_guarded(self) -> bool:
        """Whether its author expects it to be missing on some releases."""
        return self.is_caught or any(is_version_test(test) for test, _ in self.tests)


def is_version_test(test: ast.expr) -> bool:
    return bool(_VERSION_TEST.search(ast.unparse(test)))


def catches_import_error(handler: ast.ExceptHandler) -> bool:
    kinds = getattr(handler.type, "elts", [handler.type])
    reraises = isinstance(handler.body[-1], ast.Raise)
    return not reraises and any(last_name(kind) in _CATCHES for kind in kinds)


def imports_in(module: Module, nodes: Iterable[ast.AST] | None = None) -> list[Import]:
    """The imports of a module, or of some of its statements, save those under TYPE_CHECKING."""
    if nodes is None:
        nodes = module.tree.body if module.tree else []
    return list(_walk(module, nodes, Import(Target(""), 0)))


def _walk(module: Module, nodes: Iterable[ast.AST], at: Import) -> Iterator[Import]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (at._replace(target=Target(a.name), line=node.lineno) for a in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = module.absolute(node.module, node.level)
            for alias in node.names:
                path = () if alias.name == "*" else (alias.name,)
                yield at._replace(target=Target(origin, path), line=node.lineno)
        elif isinstance(node, ast.If):
            known = truth(node.test)
            for value, body in ((True, node.body), (False, node.orelse)):
                if known in (None, value):
                    tests = (*at.tests, (node.test, value)) if known is None else at.tests
                    yield from _walk(module, body, at._replace(tests=tests))
        elif isinstance(node, ast.Try):
            caught = at.is_caught or any(map(catches_import_error, node.handlers))
            tried = list(_walk(module, node.body, at._replace(is_caught=caught)))
            yield from tried
            fallback = at._replace(fallback_for=tuple(entry.target for entry in tried))
            yield from _walk(module, node.handlers, fallback if tried else at)
            yield from _walk(module, node.orelse, at._replace(is_caught=caught))
            yield from _walk(module, node.finalbody, at)
        elif isinstance(node, ast.With) and any(
            last_name(item.context_expr) == "suppress" for item in node.items
        ):
            yield from _walk(module, node.body, at._replace(is_caught=True))
        elif not isinstance(node, ast.expr):
            inside = at._replace(in_function=True) if isinstance(node, DefNode) else at
            yield from _walk(module, ast.iter_child_nodes(node), inside)


def resolves(codebase: Codebase, target: Target) -> bool | None:
    """Whether the import would work. Unknown for a package whose source is not at hand."""
    return codebase.resolve(target).exists if target.path else codebase.has_module(target.module)


def broken_imports(now: Snapshot, imports: Iterable[Import]) -> list[Import]:
    """Those that fail on this release, guarded or not. A fallback counts only if it is needed.

    `judge_presence(now, entry.target, base)` gives the reason and the new place.
    """
    return [
        entry
        for entry in imports
        if resolves(now, entry.target) is False
        and (not entry.fallback_for or any(resolves(now, t) is False for t in entry.fallback_for))
    ]
