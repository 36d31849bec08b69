"""The parameters of a function or a constructor."""

from __future__ import annotations

import ast

from vllm_compat._resolve.classes import Classes, is_dataclass, lacks_default
from vllm_compat._resolve.lookup import Definition
from vllm_compat._resolve.scopes import DefNode, last_name


def constructor(classes: Classes, cls: Definition) -> ast.arguments | None:
    """What calling a class takes, ``self`` included. None if that is decided elsewhere."""
    found = classes.member(cls, "__init__").definitions
    node = found[0].node if len(found) == 1 else None
    if isinstance(node, DefNode):
        return node.args
    order = classes.mro(cls)
    if not is_dataclass(node) and not any(
        owner.target.name in ("BaseModel", "NamedTuple", "Struct") for owner in order
    ):
        return _arguments({}) if all(owner.node for owner in order) and node is None else None
    fields: dict[str, bool] = {}
    for owner in reversed(order):
        if not isinstance(owner.node, ast.ClassDef) or (node and not is_dataclass(owner.node)):
            continue
        for field in owner.node.body:
            if isinstance(field, ast.AnnAssign) and _is_parameter(field):
                fields[last_name(field.target)] = field.value is not None and (
                    not lacks_default(field.value) or "default_factory" in ast.dump(field.value)
                )
    return _arguments(fields)


def _is_parameter(field: ast.AnnAssign) -> bool:
    return last_name(field.annotation) not in ("ClassVar", "KW_ONLY") and not any(
        keyword.arg == "init" and getattr(keyword.value, "value", True) is False
        for keyword in getattr(field.value, "keywords", ())
    )


def _arguments(has_default: dict[str, bool]) -> ast.arguments:
    # A required field after an optional one can only be a keyword.
    names = list(has_default)
    flags = list(has_default.values())
    end = next((i for i in range(1, len(names)) if flags[i - 1] and not flags[i]), len(names))
    return ast.arguments(
        posonlyargs=[],
        args=[ast.arg(name) for name in ("self", *names[:end])],
        defaults=[ast.Constant(...) for flag in flags[:end] if flag],
        kwonlyargs=[ast.arg(name) for name in names[end:]],
        kw_defaults=[ast.Constant(...) if flag else None for flag in flags[end:]],
    )


def arguments_of(classes: Classes, definition: Definition) -> ast.arguments | None:
    node = definition.node
    if isinstance(node, ast.ClassDef):
        return constructor(classes, definition)
    if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Lambda):
        return node.value.args
    return node.args if isinstance(node, DefNode) else None


def names(arguments: ast.arguments) -> list[str]:
    a = arguments
    return [p.arg for p in (*a.posonlyargs, *a.args, a.vararg, *a.kwonlyargs, a.kwarg) if p]
