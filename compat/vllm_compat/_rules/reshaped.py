"""What the plugin overrides or patches has turned from a method into a property, or the like."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from vllm_compat._contacts.contact import PatchContact
from vllm_compat._contacts.subclasses import OverrideContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._rules._subclassing import Substitute, only_raises, substitutes
from vllm_compat._upstream.members import class_body, member_of
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import flavour, symbol

_READ, _CALLED, _AWAITED = "an attribute", "a plain method", "an async method"


@rule(OverrideContact, PatchContact)
def judge(case: Case[Any]) -> Iterator[Finding]:
    for own in substitutes(case):
        old, new = _theirs(case.base, own.old), _theirs(case.release, own.theirs)
        if not new or old == new or old != _ours(case, own) or only_raises(own.node):
            continue
        if own.descent is None:
            if _READ not in (old, new):
                continue  # The rule `async_kind` has it.
        elif not own.descent.now.is_called_by_upstream(own.theirs.name, case.scene.patches_out):
            continue
        what = f"is now {new}, and was {old}"
        yield case.finding(
            Verdict.SIGNATURE,
            f"upstream's {own.theirs.name} {what}, as the plugin's still is",
            f"Make it {'a property' if new == _READ else new}.",
            change=case.change(own.old, what, now=own.theirs),
        )


def _theirs(release: Release, method: Target) -> str | None:
    for home in symbol(release, method).homes if len(method.path) > 1 else ():
        body = class_body(release, home.owner) if len(home.path) > 1 else None
        member = body.members.get(home.name) if body else None
        if body and (member is None or member.kind == "property"):  # Or its objects are given it.
            return _READ
        if member and member.kind != "value":  # A value may well be a function.
            return {"sync": _CALLED, "async": _AWAITED}.get(flavour(release, home) or "")
    return None


def _ours(case: Case[Any], own: Substitute) -> str:
    parts = getattr(case.contact, "parts", ())
    is_wrapped = any(part.node is own.node and part.binding == "property" for part in parts)
    if is_wrapped or member_of(own.node).kind == "property":
        return _READ
    return _AWAITED if isinstance(own.node, ast.AsyncFunctionDef) else _CALLED
