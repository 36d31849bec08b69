"""The objects that one of upstream's functions builds, and the fields that it fills in."""

from __future__ import annotations

import ast
from collections import defaultdict

from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._upstream.release import Release, fact


@fact
def fields_filled(release: Release, function: Target) -> dict[str, frozenset[str]]:
    """By the name of a class, the keywords for which the function computes a value."""
    found: dict[str, set[str]] = defaultdict(set)
    for _, _, definition in release.code.resolve(function).definitions:
        for node in ast.walk(definition) if isinstance(definition, DefNode) else ():
            if isinstance(node, ast.Call) and last_name(node)[:1].isupper():
                for keyword in node.keywords:
                    if keyword.arg and not isinstance(keyword.value, ast.Constant):
                        found[last_name(node)].add(keyword.arg)
    return {name: frozenset(keywords) for name, keywords in found.items()}


@fact
def numeric_default(release: Release, field: Target) -> str | None:
    """A default that readers take for a value. ``None``, ``False`` and ``[]`` mean "not in use"."""
    for _, _, node in release.code.resolve(field).definitions:
        match node:
            case ast.AnnAssign(value=ast.Constant(value)) if type(value) in (int, float):
                return repr(value)
    return None
