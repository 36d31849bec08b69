"""The upstream names that a patch's own code depends on."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Codebase, Definition, Module
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._static.imports import Import, broken_imports, imports_in, is_version_test
from vllm_compat._static.snapshot import Snapshot


class Need(NamedTuple):
    module: Module
    entry: Import
    #: Whether it is used as ``module.name``, not imported by name.
    is_attribute: bool = False

    @property
    def place(self) -> str:
        return f"{self.module.file}:{self.entry.line}"

    def unmet(self, now: Snapshot) -> Target | None:
        """The name that this release lacks, if any."""
        target = self.entry.target
        if not self.is_attribute:
            return target if broken_imports(now, [self.entry]) else None
        if not now.has_module(target.module):
            return None  # The import itself is reported.
        module = target.module
        for name in target.path:
            found = now.resolve(Target(module, (name,)))
            if found.exists is False:
                return Target(module, (name,))
            if len(found.definitions) != 1 or not found.definitions[0].is_module:
                break
            module = found.definitions[0].target.module
        return None


def needs_of(code: Codebase, start: Sequence[Definition], also: str | None = None) -> list[Need]:
    """What these definitions import from outside `code`, and what the code that they use does.

    All that a module imports at its top level counts. A function's imports count only if it is
    referred to, so that one module can hold the variants for several releases. Imports that are
    guarded by ``try`` or by a test of the version are left out. `also` is one more module.
    """
    needs: list[Need] = []
    seen: set[object] = set()
    todo = [*start, *([Definition(Target(also), code.module(also))] if also else [])]
    while todo:
        _, module, node = todo.pop()
        if module is None or (node or module) in seen:
            continue
        seen.add(node or module)
        parent = module.name if node else module.name.rpartition(".")[0]
        todo.append(Definition(Target(parent), code.module(parent)))
        for entry in imports_in(module, [node] if node else None):
            if entry.is_guarded or (entry.in_function and not node):
                continue
            if inner := code.module(entry.target.dotted) or code.module(entry.target.module):
                todo.append(Definition(Target(inner.name), inner))
            elif not code.module(entry.target.root):
                needs.append(Need(module, entry))
        for use, within, is_guarded in _uses(node, (), False) if node else ():
            for found in code.meaning(module, use, within).definitions:
                if found.module:
                    todo.append(found)
                elif isinstance(use, ast.Attribute) and not is_guarded:
                    needs.append(Need(module, Import(found.target, use.lineno), True))
    needs = [need for need in needs if need.entry.target.root not in sys.stdlib_module_names]
    return list({(need.entry.target, need.is_attribute): need for need in needs[::-1]}.values())


def _uses(
    node: ast.AST, within: tuple[ast.AST, ...], is_guarded: bool
) -> Iterator[tuple[ast.expr, tuple[ast.AST, ...], bool]]:
    """Each dotted name that is read, with the enclosing functions."""
    if isinstance(node, DefNode):
        within = (*within, node)
        # An early return can guard all that follows it.
        is_guarded = is_guarded or any(map(_is_guard, ast.walk(node)))
    if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
        yield node, within, is_guarded
    for name, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and name not in ("annotation", "returns"):
                yield from _uses(child, within, is_guarded)


def _is_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.If | ast.IfExp):
        return is_version_test(node.test)
    if isinstance(node, ast.BoolOp):
        return is_version_test(node)
    return isinstance(node, ast.ExceptHandler)
