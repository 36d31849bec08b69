"""Base classes that upstream makes in a function, with ``type(name, bases, namespace)``."""

from __future__ import annotations

import ast

from vllm_compat._resolve.classes import Classes
from vllm_compat._resolve.lookup import Definition
from vllm_compat._resolve.modules import Module
from vllm_compat._resolve.scopes import dotted


class FactoryClasses(Classes):
    """Reads ``A, B = make(...)`` as the classes that `make` derives them from."""

    def bases(self, cls: Definition) -> list[Definition]:
        found = super().bases(cls)
        if cls.module and isinstance(cls.node, ast.ClassDef):
            for index, written in enumerate(cls.node.bases[: len(found)]):
                if found[index].node is None:
                    found[index] = self._made(cls.module, written, cls.line) or found[index]
        return found

    def _only(self, module: Module, node: ast.expr, line: int | None) -> Definition | None:
        found = self._evaluate(module, node, line, None).definitions
        return found[0] if len(found) == 1 else None

    def _made(self, module: Module, written: ast.expr, line: int) -> Definition | None:
        match self._only(module, written, line):
            case Definition(name, Module() as home, ast.Assign([target], ast.Call(callee))):
                maker = self._only(home, callee, None)
            case _:
                return None
        if not (maker and maker.module and isinstance(maker.node, ast.FunctionDef)):
            return None
        returns = [node.value for node in ast.walk(maker.node) if isinstance(node, ast.Return)]
        if len(returns) != 1 or returns[0] is None:
            return None
        pairs = zip(_unpacked(target), _unpacked(returns[0]), strict=False)
        result = next((value for part, value in pairs if dotted(part) == [name.name]), None)
        if isinstance(result, ast.Name) and (slot := self.scope(maker.node).get(result.id)):
            result = getattr(slot.bindings[-1].node, "value", None)
        match result:
            case ast.Call(ast.Name("type"), [_, ast.Tuple([base]), ast.Dict(keys)]):
                parent = self._only(maker.module, base, None)
                if parent and isinstance(parent.node, ast.ClassDef):
                    # It can stand for its base only if it just fills in what that declares.
                    declared = self.scope(parent.node).declared
                    if all(getattr(key, "value", None) in declared for key in keys):
                        return parent
        return None


def _unpacked(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]
