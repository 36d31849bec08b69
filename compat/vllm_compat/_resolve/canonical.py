"""Code without its docstrings, comments and formatting: as a hash, and as text."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterable
from typing import Any

#: The fingerprint of a symbol that upstream lacks.
ABSENT = "absent"
_IGNORED = {"ctx", "kind", "type_comment", "type_ignores", "returns"}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _is_filler(node: object) -> bool:
    """A docstring, ``...`` or ``pass``."""
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def _write(value: Any, out: list[str], skip: str = "") -> None:
    # ast.dump and ast.unparse differ between Python versions. So do empty fields, and the way
    # that an f-string's text is split into parts.
    if isinstance(value, ast.Constant):
        constant = value.value
        out.append(hex(constant) if type(constant) is int else ascii(constant))
    elif isinstance(value, ast.JoinedStr):
        text = ""
        for part in value.values:
            if isinstance(part, ast.Constant):
                text += str(part.value)
            else:
                out.append(f"f{text!a}")
                _write(part, out)
                text = ""
        out.append(f"{text!a}")
    elif isinstance(value, ast.arg):
        out.append(value.arg)
    elif isinstance(value, ast.AST):
        out.append(f"{type(value).__name__}(")
        for name in sorted(value._fields):
            field = getattr(value, name, None)
            if isinstance(field, list):
                field = [item for item in field if not _is_filler(item)] or None
            if field is not None and name not in _IGNORED and name != skip:
                out.append(f"{name}=")
                _write(field, out)
        out.append(")")
    elif isinstance(value, list):
        for item in value:
            _write(item, out)
            out.append(",")
    else:
        out.append(ascii(value))


def fingerprint(nodes: Iterable[ast.AST | str]) -> str:
    """A hash that leaves out functions' annotations too, and the definition's own name."""
    out: list[str] = []
    for node in nodes:
        _write(node, out, skip="name")
    return digest(" ".join(out).encode())


def code(node: ast.AST, *, annotations: bool = True) -> str:
    """The node as text in one fixed format."""
    return ast.unparse(_stripped(node, annotations))


def _stripped(node: Any, annotations: bool) -> Any:
    if isinstance(node, list):
        return [_stripped(item, annotations) for item in node]
    if isinstance(node, ast.Name | ast.Constant) or not getattr(node, "_fields", ()):
        return node
    fields = {name: _stripped(getattr(node, name, None), annotations) for name in node._fields}
    new = ast.copy_location(type(node)(**fields), node)
    if isinstance(body := fields.get("body"), list):
        body[:] = [item for item in body if not _is_filler(item)] or [ast.Pass()]
    if isinstance(new, ast.Assign):
        new.targets = [_bare(target) for target in new.targets]
    elif isinstance(new, ast.For | ast.AsyncFor | ast.comprehension):
        new.target = _bare(new.target)
    elif isinstance(new, ast.arg) and not annotations:
        new.annotation = None
    elif isinstance(new, ast.FunctionDef | ast.AsyncFunctionDef) and not annotations:
        new.returns = None
    return new


def _bare(target: ast.expr) -> ast.expr:
    """Python 3.10 alone would write ``(a, b) = ...``."""
    if isinstance(target, ast.Tuple) and len(target.elts) > 1:
        return ast.Name(", ".join(map(ast.unparse, target.elts)))
    return target
