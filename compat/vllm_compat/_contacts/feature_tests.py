"""``hasattr`` tests on objects, whose class the evaluator does not know, on the way to a line."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.files import PluginFile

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


def _implied(test: ast.expr, outcome: bool) -> Iterator[tuple[str, bool]]:
    match test:
        case ast.Call(ast.Name("hasattr"), [_, ast.Constant(str(name))]):
            yield name, outcome
        case ast.UnaryOp(ast.Not(), operand):
            yield from _implied(operand, not outcome)
        case ast.BoolOp(operator, parts) if isinstance(operator, ast.And) is outcome:
            for part in parts:
                yield from _implied(part, outcome)
