"""Records: how a dataclass lays out its fields, and which of them a function fills in."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve.classes import is_dataclass
from vllm_compat._resolve.scopes import last_name
from vllm_compat._upstream.call_texts import calls_matching
from vllm_compat._upstream.members import class_named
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


class Field(NamedTuple):
    name: str
    has_default: bool
    #: It is not taken by position, and so may stand anywhere.
    is_by_name: bool


class Layout(NamedTuple):
    """What the body and the decorator of one dataclass declare."""

    is_frozen: bool
    fields: tuple[Field, ...]


@fact
def layout(release: Release, cls: Target) -> Layout | None:
    found = class_named(release, cls)
    return layout_of(found.node) if found else None


def layout_of(cls: ast.AST | None) -> Layout | None:
    if not isinstance(cls, ast.ClassDef) or not is_dataclass(cls):
        return None
    options = _options(*cls.decorator_list)
    fields, is_by_name = [], options.get("kw_only") or not options.get("init", True)
    for node in cls.body:
        if not isinstance(node, ast.AnnAssign) or last_name(node.annotation) == "ClassVar":
            continue
        if last_name(node.annotation) == "KW_ONLY":
            is_by_name = True
            continue
        own = _options(node.value) if last_name(node.value) == "field" else {"default": node.value}
        has_default = bool(node.value) and not own.keys().isdisjoint(("default", "default_factory"))
        is_apart = own.get("kw_only", is_by_name) or not own.get("init", True)
        fields.append(Field(last_name(node.target), has_default, bool(is_apart)))
    return Layout(bool(options.get("frozen")), tuple(fields))


def _options(*calls: ast.expr | None) -> dict[str | None, object]:
    keywords = (keyword for call in calls for keyword in getattr(call, "keywords", ()))
    return {keyword.arg: getattr(keyword.value, "value", True) for keyword in keywords}
