"""A copy of upstream's function builds the same object, without a field that upstream now fills."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from vllm_compat._contacts.contact import ContactKind, PatchContact
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.subclasses import OverrideContact
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import dotted
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._rules._subclassing import Substitute, substitutes
from vllm_compat._upstream.members import outside_uses
from vllm_compat._upstream.records import fields_filled, numeric_default
from vllm_compat._upstream.signatures import CallShape
from vllm_compat._upstream.symbols import symbol


@rule(OverrideContact, PatchContact)
def judge(case: Case[Any]) -> Iterator[Finding]:
    for copy in substitutes(case):
        filled = fields_filled(case.release, copy.theirs)
        before = fields_filled(case.base, copy.old) if filled else {}
        for record in sorted(filled.keys() & before.keys()):
            for name in sorted(filled[record] - before[record]):
                yield from _left_out(case, copy, record, name)


def _left_out(case: Case[Any], copy: Substitute, record: str, name: str) -> Iterator[Finding]:
    file = copy.scope.file
    if name in file.text_of(copy.node):
        return
    module = symbol(case.release, copy.theirs).origins[0].target.module
    default = numeric_default(case.release, Target(module, (record, name)))
    for call, cls in _constructions(case, copy, record) if default else ():
        field = Target(cls.module, (*cls.path, name))
        if not symbol(case.base, field).origins and outside_uses(case.release, name):
            yield case.finding(
                Verdict.MISSING,
                f"upstream's {copy.theirs.name} now fills in {record}.{name}; this copy leaves "
                f"it at {default}, which vLLM then reads",
                f"Pass {name} as upstream does.",
                kind=FindingKind.NO_OP,
                place=Place(file.path, call.lineno),
                target=field.dotted,
                through=ContactKind.COPY,
                change=case.change(field, "is new"),
            )


def _constructions(
    case: Case[Any], copy: Substitute, record: str
) -> Iterator[tuple[ast.Call, Target]]:
    """Where the copy builds this class of vLLM's, or a subclass, field by field."""
    survey = case.scene.survey
    for node in ast.walk(copy.node):
        if not (isinstance(node, ast.Call) and node.keywords and dotted(node.func)):
            continue
        if CallShape.of(node).is_open or not dotted(node.func)[-1][0].isupper():
            continue
        built = case.scene.hierarchy.named(copy.scope, dotted(node.func))
        for layer in case.scene.hierarchy.lineage(built).theirs:
            runs = survey.reach_of(copy.scope.file, node, case.release).may_run
            if layer.home.name == record and runs:
                yield node, layer.home
