"""The plugin calls a method that now leaves a part of its old work to the caller."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from vllm_compat._contacts.contact import ContactKind, PatchContact
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.subclasses import OverrideContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._rules._subclassing import Substitute, substitutes
from vllm_compat._upstream.duties import methods_called, split_from


@rule(OverrideContact, PatchContact)
def judge(case: Case[Any]) -> Iterator[Finding]:
    """The work went into a new method, which upstream's own version of this copy now calls."""
    for copy in substitutes(case):
        if copy.calls_original:
            continue
        called = methods_called(case.release, copy.theirs)
        for name in sorted(called - methods_called(case.base, copy.old)):
            old = split_from(case.release, name, case.base)
            if old is None or case.scene.hierarchy.files_with(name):
                continue
            for place in _calls_within(case, copy, old.name):
                yield case.finding(
                    Verdict.MISSING,
                    f"{old.name} has left a part of its work to {name}, which upstream's "
                    f"{copy.theirs.name} calls and this copy does not",
                    f"Call {name} as upstream does.",
                    kind=FindingKind.NO_OP,
                    place=place,
                    target=old.dotted,
                    through=ContactKind.COPY,
                    change=case.change(old, f"leaves work to `{name}`"),
                )


def _calls_within(case: Case[Any], copy: Substitute, method: str) -> Iterator[Place]:
    file = copy.scope.file
    for node in ast.walk(copy.node):
        if not isinstance(node, ast.Call) or getattr(node.func, "attr", "") != method:
            continue
        if case.scene.survey.reach_of(file, node, case.release).may_run:
            yield Place(file.path, node.lineno)
