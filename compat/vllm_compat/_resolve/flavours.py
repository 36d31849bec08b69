"""Which of the sync, async and generator kinds of function can stand in for which."""

from __future__ import annotations

import ast
from typing import Literal

from vllm_compat._resolve.scopes import DefNode

Flavour = Literal["sync", "async", "a generator", "an async generator"]


def flavour_of(function: DefNode | ast.Lambda) -> Flavour:
    """As it is written, without its decorators."""
    is_async = isinstance(function, ast.AsyncFunctionDef)
    todo = list(ast.iter_child_nodes(function))
    while todo:
        node = todo.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return "an async generator" if is_async else "a generator"
        if not isinstance(node, DefNode | ast.Lambda | ast.ClassDef):
            todo += ast.iter_child_nodes(node)
    return "async" if is_async else "sync"


def can_stand_in(new: str, old: str, undecorated: str, *, wraps: bool) -> bool:
    """`old` is what upstream's callers get, and `undecorated` what its decorators hold."""
    if new == old:
        return True
    if new == "sync":
        return wraps or old == "a generator"  # It hands on a coroutine or something to iterate.
    return old == "sync" and (new, undecorated) in {("async", "async"), ("a generator", "sync")}
