"""Classes whose annotations become the parameters of their constructor."""

from __future__ import annotations

import ast

from vllm_compat._resolve.classes import is_dataclass
from vllm_compat._resolve.codebase import Codebase
from vllm_compat._resolve.lookup import Definition
from vllm_compat._resolve.scopes import last_name

_COLLECTING_BASES = {"BaseModel", "Struct", "NamedTuple"}


def foreign_bases(code: Codebase, cls: Definition) -> set[str]:
    """The names of a class's ancestors that come from other packages."""
    return {ancestor.target.name for ancestor in code.classes.mro(cls) if ancestor.node is None}


def _collects(code: Codebase, cls: Definition) -> bool:
    return is_dataclass(cls.node) or not foreign_bases(code, cls).isdisjoint(_COLLECTING_BASES)


def has_fields(code: Codebase, cls: Definition) -> bool:
    return any(_collects(code, ancestor) for ancestor in code.classes.mro(cls))


def is_field(code: Codebase, cls: Definition, node: ast.AnnAssign) -> bool:
    """Whether this statement in the body of a class declares one."""
    return last_name(node.annotation) != "ClassVar" and _collects(code, cls)


def has_field(code: Codebase, cls: Definition, name: str) -> bool:
    for ancestor in code.classes.mro(cls):
        for node in getattr(ancestor.node, "body", ()):
            is_named = isinstance(node, ast.AnnAssign) and last_name(node.target) == name
            if is_named and is_field(code, ancestor, node):
                return True
    return False
