"""An override or a patch returns what upstream used to, where callers now expect another shape."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from vllm_compat._contacts.contact import PatchContact
from vllm_compat._contacts.subclasses import OverrideContact
from vllm_compat._resolve.flavours import flavour_of
from vllm_compat._resolve.scopes import last_name
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._rules._subclassing import Substitute, only_raises, substitutes
from vllm_compat._upstream.returns import (
    NOTHING,
    Form,
    Returns,
    annotated,
    literal,
    return_statements,
    returns,
    written_returns,
)


@rule(OverrideContact, PatchContact)
def judge(case: Case[Any]) -> Iterator[Finding]:
    for ours in substitutes(case):
        if written_returns(case.release, ours.theirs) == written_returns(case.base, ours.old):
            continue
        now, before = returns(case.release, ours.theirs), returns(case.base, ours.old)
        if now is None or now.forms == (Form(NOTHING),) or not _is_comparable(case, ours):
            continue
        for form in _forms(case, ours, before):
            fitted = before is None or _fits(form, before)
            if fitted and not _fits(form, now):
                yield _worded(case, ours, form, now)
                break


def _fits(form: Form, theirs: Returns) -> bool:
    return any(form.fits(option) for option in theirs.forms)


def _is_comparable(case: Case[Any], ours: Substitute) -> bool:
    if only_raises(ours.node) or "generator" in flavour_of(ours.node):
        return False
    if ours.descent is None:
        return True
    return ours.descent.now.is_called_by_upstream(ours.node.name, case.scene.patches_out)


def _forms(case: Case[Any], ours: Substitute, before: Returns | None) -> Iterator[Form]:
    """What it returns here: by its statements, then by its annotation."""
    survey, file = case.scene.survey, ours.scope.file
    statements = list(return_statements(ours.node))
    if not statements:
        yield Form(NOTHING)
    is_guarded = False
    for statement in statements:
        runs = survey.reach_of(file, statement, case.release).may_run
        is_guarded |= runs != survey.reach_of(file, statement, case.base).may_run
        if runs:
            yield literal(statement.value)
    annotation = ours.node.returns
    # What is handed on from another function has its shape, whatever the annotation says.
    is_handed_on = all(isinstance(statement.value, ast.Call) for statement in statements)
    if annotation is None or is_guarded or ours.calls_original or is_handed_on:
        return
    if before and last_name(annotation) and ast.unparse(annotation) == before.annotation:
        options = list(before.forms)
    else:
        options = list(annotated(annotation, lambda name: False))
    options = [form for form in options if form.kind != NOTHING]
    if len(options) == 1:
        yield options[0]


def _worded(case: Case[Any], ours: Substitute, form: Form, now: Returns) -> Finding:
    wanted = f"`{now.annotation}`" if now.annotation else " or ".join(map(str, now.forms))
    got = str(form)
    if form.items and any(len(option.items) == len(form.items) for option in now.forms):
        got = f"({', '.join(item or '...' for item in form.items)})"
    return case.finding(
        Verdict.SIGNATURE,
        f"it returns {got}, and the callers of {ours.theirs.name} now expect {wanted}",
        "Return what upstream now returns.",
        change=case.change(ours.theirs, f"returns {wanted}"),
    )
