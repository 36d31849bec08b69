"""The plugin calls a method that now leaves a part of its old work to the caller."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from vllm_compat._contacts.contact import ContactKind, PatchContact
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.subclasses import OverrideContact, SubclassContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._rules._subclassing import Substitute, own_matches, substitutes
from vllm_compat._upstream.call_texts import calls_matching
from vllm_compat._upstream.duties import collector_of, methods_called, split_from
from vllm_compat._upstream.signatures import CallShape, positional_names
from vllm_compat._upstream.symbols import callees

_OWN_CALL = re.compile(r"self\.(\w+)\(")


@rule(OverrideContact, PatchContact)
def judge_copy(case: Case[Any]) -> Iterator[Finding]:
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


@rule(SubclassContact)
def judge_call(case: Case[SubclassContact]) -> Iterator[Finding]:
    """What an inherited method kept on the object, it now puts into an optional argument."""
    descent = case.contact.descent
    now = descent.now
    for name in () if descent.is_unchanged else sorted(set(_OWN_CALL.findall(now.ours[0].text))):
        old, new = (side.upstream_defining(name) for side in descent)
        if not (old and new) or old[0].members[name].parameters == new[0].members[name].parameters:
            continue
        method = new[0].target(name)
        if new[0] in now.chain(name, case.scene.patches_out):
            yield from _calls_without(case, method, collector_of(case.release, method, case.base))


def _calls_without(
    case: Case[SubclassContact], method: Target, parameter: str | None
) -> Iterator[Finding]:
    if parameter is None:
        return
    names = positional_names(callees(case.release, method)[0].signature)[1:]
    for place, match in own_matches(case, re.compile(rf"self\.{method.name}\(")):
        for _, call in islice(calls_matching(match.string[match.start() :], method.name), 1):
            shape = CallShape.of(call)
            if not shape.is_open and parameter not in (
                *names[: shape.positionals],
                *shape.keywords,
            ):
                yield case.finding(
                    Verdict.MISSING,
                    f"{method.name} now reports through `{parameter}` and no longer on the object, "
                    "and the call does not pass that",
                    f"Pass {parameter} as upstream does.",
                    kind=FindingKind.NO_OP,
                    place=place,
                    target=method.dotted,
                    through=ContactKind.CALL,
                    change=case.change_of_parameters(method),
                )
