"""Tests that are settled in whole or in part, and conditional expressions on them."""

from __future__ import annotations

import ast

from vllm_compat._fix.pruning.foresight import Foresight
from vllm_compat._fix.text import Document, TextEdit

_ATOMS = ast.Name | ast.Attribute | ast.Call | ast.Constant | ast.Subscript | ast.List | ast.Dict


class Simplifier:
    def __init__(self, document: Document, foresight: Foresight) -> None:
        self._document, self._foresight = document, foresight
        self.edits: list[TextEdit] = []
        self.said: list[tuple[int, str]] = []

    def outcome(self, test: ast.expr) -> bool | None:
        """None also where a part that runs first could do something of its own."""
        match test:
            case ast.UnaryOp(ast.Not(), ast.BoolOp() as operand):
                inner = self.outcome(operand)
                return None if inner is None else not inner
            case ast.BoolOp(operator, parts):
                return self._outcome_of_parts(parts, decisive=isinstance(operator, ast.Or))
        outcome = self._foresight.outcome(self._document, test)
        return None if outcome is None or _holds(test, ast.NamedExpr) else outcome

    def _outcome_of_parts(self, parts: list[ast.expr], *, decisive: bool) -> bool | None:
        result: bool | None = not decisive
        for part in parts:
            outcome = self.outcome(part)
            if outcome is decisive:
                return decisive
            if outcome is None and _holds(part, ast.Call, ast.NamedExpr):
                return None
            if outcome is None:
                result = None
        return result

    def simplify(self, test: ast.expr) -> None:
        """Drop the parts of an ``and`` or an ``or`` that no longer matter."""
        if not isinstance(test, ast.BoolOp):
            self.within(test)
            return
        is_and = isinstance(test.op, ast.And)
        kept = [part for part in test.values if self.outcome(part) is not is_and]
        if kept and len(kept) < len(test.values) and "#" not in self._document.source(test):
            texts = [self._operand(part, is_alone=len(kept) == 1) for part in kept]
            self.edits.append(self._document.put(test, (" and " if is_and else " or ").join(texts)))
            self.said.append((test.lineno, "removes a version test"))

    def within(self, node: ast.AST) -> None:
        """The conditional expressions of a statement's own head, or of an expression."""
        outcome = self.outcome(node.test) if isinstance(node, ast.IfExp) else None
        if isinstance(node, ast.IfExp) and outcome is not None:
            self._choose(node, node.body if outcome else node.orelse)
        elif not isinstance(node, ast.JoinedStr):
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.stmt):
                    self.within(child)

    def _choose(self, node: ast.IfExp, kept: ast.expr) -> None:
        document, text = self._document, self._document.text
        start, end = document.start(node), document.end(node)
        is_bracketed = text[start - 1 : start] + text[end : end + 1] == "()"
        # Brackets right after a name, or after other brackets, are those of a call.
        is_own = text[start - 2 : start - 1] in " ([,=\n\t"
        if is_bracketed and is_own and isinstance(kept, _ATOMS):
            start, end = start - 1, end + 1
        self.edits.append(TextEdit(start, end, self._operand(kept, is_alone=True)))
        self.said.append((node.lineno, "removes a version branch"))

    def _operand(self, node: ast.expr, *, is_alone: bool) -> str:
        """With brackets where it may have relied on some."""
        text = self._document.source(node)
        is_loose = isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom)
        is_loose |= not is_alone and isinstance(node, ast.BoolOp | ast.IfExp | ast.Lambda)
        is_split = "\n" in text and not isinstance(node, ast.Call | ast.List | ast.Dict | ast.Tuple)
        return f"({text})" if is_loose or is_split else text


def _holds(node: ast.AST, *kinds: type[ast.AST]) -> bool:
    return any(isinstance(inner, kinds) for inner in ast.walk(node))
