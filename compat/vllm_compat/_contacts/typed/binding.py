"""Which argument of a call lands in which parameter."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import NamedTuple

from vllm_compat._contacts.typed.spans import function_around
from vllm_compat._resolve.scopes import dotted, last_name, strings

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
# Triton takes these itself when a kernel is launched.
_LAUNCH_OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg", "multibuffer"}


class Arguments(NamedTuple):
    #: Those before any ``*``.
    positionals: list[ast.expr]
    #: A key of an unpacked dict has no node.
    keywords: dict[str, ast.expr | None]
    #: The kinds of parameter that a ``*`` or a ``**`` may fill besides.
    may_fill: set[object]


class Landing(NamedTuple):
    signature: Signature
    parameters: dict[ast.expr, Parameter]
    unknown: list[str]
    missing: list[str]
    twice: list[str]
    surplus: int
    #: The keywords that only a ``**`` takes.
    swallowed: list[str]

    @property
    def binds(self) -> bool:
        return not (self.unknown or self.missing or self.twice or self.surplus)


def arguments_of(call: ast.Call, path: Sequence[ast.AST]) -> Arguments:
    """`path` holds the nodes around the call, from its module on."""
    positionals: list[ast.expr] = []
    may_fill: set[object] = set()
    for argument in call.args:
        if isinstance(argument, ast.Starred):
            may_fill.update(_POSITIONAL)
            break
        positionals.append(argument)
    keywords: dict[str, ast.expr | None] = {}
    for keyword in call.keywords:
        if keyword.arg is None:
            keys, are_all = _keys_of(keyword.value, path)
            keywords.update(dict.fromkeys(keys))
            may_fill.update(() if are_all else _BY_NAME)
        elif keyword.arg not in _LAUNCH_OPTIONS or not isinstance(call.func, ast.Subscript):
            keywords[keyword.arg] = keyword.value
    return Arguments(positionals, keywords, may_fill)


def _keys_of(unpacked: ast.expr, path: Sequence[ast.AST]) -> tuple[list[str], bool]:
    """The keys that a dict is sure to have, and whether it has no others."""
    if not isinstance(unpacked, ast.Name):
        keys = _written_keys(_returned(unpacked, path))
        return keys or [], keys is not None
    function = function_around(path)
    values, other_uses = [], -1
    for node in ast.walk(function) if function else ():
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            values += [node.value for target in targets if _is_name(target, unpacked.id)]
        elif _may_remove_a_key(node, unpacked.id):
            return [], False
        elif _is_name(node, unpacked.id) and isinstance(getattr(node, "ctx", None), ast.Load):
            other_uses += 1
    keys = _written_keys(_returned(values[0], path)) if len(values) == 1 else None
    return keys or [], keys is not None and not other_uses


def _returned(value: ast.expr | None, path: Sequence[ast.AST]) -> ast.expr | None:
    """For a call of a helper in this module or class that has one ``return``, what stands there."""
    if not isinstance(value, ast.Call):
        return value
    *holder, name = dotted(value.func) or [""]
    if holder not in ([], ["self"]):
        return value
    scopes = [node for node in path if isinstance(node, ast.ClassDef if holder else ast.Module)]
    for helper in getattr(scopes[-1], "body", ()) if scopes else ():
        if isinstance(helper, ast.FunctionDef) and helper.name == name:
            ends = [node for node in ast.walk(helper) if isinstance(node, ast.Return)]
            return ends[0].value if len(ends) == 1 else None
    return value


def _is_name(node: ast.AST | None, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _may_remove_a_key(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Attribute) and node.attr in ("pop", "popitem", "clear"):
        return _is_name(node.value, name)
    is_deleted = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Del)
    return is_deleted and _is_name(getattr(node, "value", None), name)


def _written_keys(value: ast.expr | None) -> list[str] | None:
    if isinstance(value, ast.Dict):
        return strings(value)
    if isinstance(value, ast.Call) and last_name(value) == "dict" and not value.args:
        keys = [keyword.arg for keyword in value.keywords if keyword.arg]
        return keys if len(keys) == len(value.keywords) else None
    return None


def land(arguments: Arguments, signature: Signature) -> Landing:
    """Unlike `Signature.bind`, it gives every complaint, not the first."""
    parameters = list(signature.parameters.values())
    kinds = {parameter.kind for parameter in parameters}
    by_position = [parameter for parameter in parameters if parameter.kind in _POSITIONAL]
    landed = dict(zip(arguments.positionals, by_position, strict=False))
    filled = {parameter.name for parameter in landed.values()}
    unknown, twice = [], []
    for name, value in arguments.keywords.items():
        parameter = signature.parameters.get(name)
        if parameter is None or parameter.kind not in _BY_NAME:
            unknown.append(name)
            continue
        if name in filled:
            twice.append(name)
        filled.add(name)
        if value is not None:
            landed[value] = parameter
    missing = []
    unfillable = {*_POSITIONAL, *_BY_NAME} - arguments.may_fill
    for parameter in parameters:
        is_required = parameter.default is Parameter.empty and parameter.kind in unfillable
        if is_required and parameter.name not in filled:
            missing.append(parameter.name)
    surplus = max(len(arguments.positionals) - len(by_position), 0)
    if Parameter.VAR_POSITIONAL in kinds:
        surplus = 0
    if Parameter.VAR_KEYWORD in kinds:
        return Landing(signature, landed, [], missing, twice, surplus, unknown)
    return Landing(signature, landed, unknown, missing, twice, surplus, [])
