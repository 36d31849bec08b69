"""Tests on the way to a line that the evaluator cannot decide: of objects, and by trying a call."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise

from vllm_compat._contacts.evaluator.catching import caught_names
from vllm_compat._contacts.files import PluginFile
from vllm_compat._resolve.scopes import last_name

_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)


def tested_attributes(file: PluginFile, line: int) -> Iterator[tuple[str, bool]]:
    """Each attribute, with whether some object must have it or lack it for the line to run."""
    holders = file.statements_at(line)
    for holder, inner in zip([file.tree, *holders], holders, strict=False):
        for side in ("body", "orelse"):
            block = getattr(holder, side, [])
            if inner not in block:
                continue
            if isinstance(holder, ast.If):
                yield from _implied(holder.test, side == "body")
            for earlier in block[: block.index(inner)]:
                if isinstance(earlier, ast.If) and isinstance(earlier.body[-1], _LEAVES):
                    yield from _implied(earlier.test, False)


def tried_first(file: PluginFile, line: int, name: str) -> Iterator[ast.Call]:
    """The calls of this name whose `TypeError` leads here. The line runs only if they fail."""
    holders = file.statements_at(line)
    for holder, clause in pairwise(holders):
        caught = [clause.type] if isinstance(clause, ast.ExceptHandler) else []
        if isinstance(holder, ast.Try) and "TypeError" in caught_names(caught, file.tree):
            nodes = (node for statement in holder.body for node in ast.walk(statement))
            yield from (n for n in nodes if isinstance(n, ast.Call) and last_name(n.func) == name)


def demands(path: list[ast.AST]) -> list[ast.expr]:
    """For the nodes down to a test: the tests of which one must hold, or else the code raises."""
    match path[-3:]:
        case [*_, ast.Assert(test), call] if test is call:
            return [test]
        case [ast.If(_, [*_, ast.Raise()]), ast.UnaryOp(ast.Not(), test), _]:
            return [test]
        case [*_, ast.If(test) as branch, call] if test is call:
            for outer in reversed(path[:-2]):
                if isinstance(outer, ast.If) and outer.orelse == [branch]:
                    branch = outer
            return _tests_before_a_raise(branch)
    return []


def _tests_before_a_raise(branch: ast.If) -> list[ast.expr]:
    match branch.orelse:
        case [ast.If() as later] if rest := _tests_before_a_raise(later):
            return [branch.test, *rest]
        case [*_, ast.Raise()]:
            return [branch.test]
    return []


def _implied(test: ast.expr, outcome: bool) -> Iterator[tuple[str, bool]]:
    match test:
        case ast.Call(ast.Name("hasattr"), [_, ast.Constant(str(name))]):
            yield name, outcome
        case ast.UnaryOp(ast.Not(), operand):
            yield from _implied(operand, not outcome)
        case ast.BoolOp(operator, parts) if isinstance(operator, ast.And) is outcome:
            for part in parts:
                yield from _implied(part, outcome)
