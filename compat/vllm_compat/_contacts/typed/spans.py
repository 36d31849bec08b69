"""Positions in a file, and the nodes that stand there."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from vllm_compat._contacts.files import PluginFile
from vllm_compat._resolve.scopes import DefNode

_END: Callable[[Any], Any] = attrgetter("end_lineno", "end_col_offset")


class Point(NamedTuple):
    """As `ast` counts: lines from 1, and columns in bytes from 0."""

    line: int
    column: int


def start_of(node: ast.AST) -> Point:
    return Point(getattr(node, "lineno", 0), getattr(node, "col_offset", 0))


def end_of(node: ast.AST) -> Point:
    return Point(*_END(node))


def nodes_around(tree: ast.AST, start: Point, end: Point) -> list[ast.AST]:
    """The nodes that hold this part of the text, outermost first."""
    path: list[ast.AST] = []
    child = _child_around(tree, start, end)
    while child:
        path.append(child)
        child = _child_around(child, start, end)
    return path


def function_around(path: Sequence[ast.AST]) -> DefNode | None:
    """The innermost function among the nodes around something."""
    return next((node for node in reversed(path) if isinstance(node, DefNode)), None)


def class_around(path: Sequence[ast.AST]) -> ast.ClassDef | None:
    """The innermost class among the nodes around something."""
    return next((node for node in reversed(path) if isinstance(node, ast.ClassDef)), None)


def matches_in(
    file: PluginFile, part: str, pattern: re.Pattern[bytes]
) -> Iterator[tuple[int, re.Match[bytes], list[ast.AST]]]:
    """Each match in the lines that hold `part`, with its line and the nodes around it."""
    for number, line in enumerate(file.lines, 1):
        if part in line:
            for match in pattern.finditer(line.encode(errors="replace")):
                start, end = Point(number, match.start()), Point(number, match.end())
                yield number, match, nodes_around(file.tree, start, end)


def _child_around(node: ast.AST, start: Point, end: Point) -> ast.AST | None:
    for field in node._fields:
        value = getattr(node, field, None)
        children = value if isinstance(value, list) else [value]
        if len(children) > 4 and isinstance(children[0], ast.stmt):
            index = bisect_left(children, end, key=_END)
            children = children[index : index + 1]
        if isinstance(node, ast.JoinedStr):
            children = [part for part in children if isinstance(part, ast.FormattedValue)]
        for child in children:
            if isinstance(child, ast.AST) and _is_around(child, start, end):
                return child
    return None


def _is_around(node: ast.AST, start: Point, end: Point) -> bool:
    # Before Python 3.12, each part of an f-string has the place of the whole.
    if not hasattr(node, "lineno") or isinstance(node, ast.FormattedValue):
        return _child_around(node, start, end) is not None
    if _END(node) < end:
        return False
    decorators = getattr(node, "decorator_list", None)
    return start_of(decorators[0] if decorators else node) <= start
