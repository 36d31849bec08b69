"""The objects that one of upstream's functions builds, and the fields that it fills in."""

from __future__ import annotations

import ast
from collections import defaultdict

from vllm_compat._declare.target import Target
from vllm_compat._upstream.call_texts import calls_matching
from vllm_compat._upstream.release import Release, fact


@fact
def fields_filled(release: Release, function: Target) -> dict[str, frozenset[str]]:
    """By the name of a class, the keywords for which the function computes a value."""
    found: dict[str, set[str]] = defaultdict(set)
    for match, call in calls_matching(release.code.skimmed(function), r"\b([A-Z]\w+)"):
        for keyword in call.keywords:
            if keyword.arg and not isinstance(keyword.value, ast.Constant):
                found[match[1].decode()].add(keyword.arg)
    return {name: frozenset(keywords) for name, keywords in found.items()}


@fact
def numeric_default(release: Release, field: Target) -> str | None:
    """A default that readers take for a value. ``None``, ``False`` and ``[]`` mean "not in use"."""
    for _, _, node in release.code.resolve(field).definitions:
        match node:
            case ast.AnnAssign(value=ast.Constant(value)) if type(value) in (int, float):
                return repr(value)
    return None
