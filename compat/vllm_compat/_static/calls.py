"""Can a replacement take upstream's calls?"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from inspect import Signature

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Definition
from vllm_compat._resolve.scopes import DefNode, dotted
from vllm_compat._static.callers import Call, find_calls
from vllm_compat._static.signatures import (
    Shape,
    applied,
    covers,
    implicit_arguments,
    lacking,
    misfit,
    refusal,
    signature_of,
    sparest_calls,
    written,
)
from vllm_compat._static.snapshot import Snapshot
from vllm_compat._static.verdicts import OK, Judgement, Verdict, combined


def upstream_signatures(now: Snapshot, target: Target) -> list[tuple[Signature, int]]:
    """Each signature of a callable target, with how many arguments Python passes by itself.

    Empty if it is no function or class, or if its source is not at hand.
    """
    return [
        (signature_of(arguments), _implicit(target, definition))
        for definition in now.resolve(target).definitions
        if (arguments := now.arguments(definition)) and not _is_accessor(definition.node)
    ]


def _implicit(target: Target, definition: Definition) -> int:
    if isinstance(definition.node, ast.ClassDef):
        return 1
    return implicit_arguments(definition.node) if len(target.path) > 1 else 0


def _is_accessor(node: ast.AST | None) -> bool:
    decorators = getattr(node, "decorator_list", ())
    return any(dotted(decorator)[1:] in (["setter"], ["deleter"]) for decorator in decorators)


def judge_calls(
    now: Snapshot,
    target: Target,
    replacement: ast.arguments | Signature,
    *,
    implicit: int | None = None,
    counts: Callable[[Call], bool] = lambda call: True,
) -> Judgement:
    """``signature`` if one of upstream's calls would not fit, ``unknown`` if one might not.

    A replacement that takes all that upstream's signature allows is ``ok`` with no search.
    Otherwise upstream's call sites decide, and where none is found, its required parameters do.

    Args:
        replacement: Its parameters as written, ``self`` included. For a class, see `judge_class`.
        implicit: How many of them Python fills in. By default, as many as of upstream's.
        counts: Says which calls reach the replacement, where not all do.
    """
    ours = replacement if isinstance(replacement, Signature) else signature_of(replacement)
    results, calls = [], None
    for signature, bound in upstream_signatures(now, target):
        filled = Shape(bound if implicit is None else implicit, is_open=True)
        if refusal(ours, filled):
            return Judgement(Verdict.SIGNATURE, "the replacement has no parameter for self")
        theirs, new = applied(signature, Shape(bound)), applied(ours, filled)
        if not covers(new, theirs):
            calls = list(filter(counts, find_calls(now, target))) if calls is None else calls
            results.append(_against_calls(theirs, new, calls))
    return combined(results)


def _against_calls(theirs: Signature, ours: Signature, found: list[Call]) -> Judgement:
    calls = [call for call in found if not refusal(theirs, call.shape)]
    failing = [(call, why) for call in calls if (why := misfit(theirs, ours, call.shape))]
    for call, why in failing:
        if call.is_certain:
            detail = f"the replacement cannot take the call at {call.place}: {why}"
            return Judgement(Verdict.SIGNATURE, f"{detail} (upstream takes {written(theirs)})")
    if not any(call.is_certain and not call.shape.is_open for call in calls):
        reasons = [misfit(theirs, ours, shape) for shape in sparest_calls(theirs)]
        if all(reasons):
            detail = f"upstream takes {written(theirs)} and the replacement {written(ours)}"
            return Judgement(Verdict.SIGNATURE, f"{detail}: {reasons[0]}")
    for call, why in failing:
        return Judgement(Verdict.UNKNOWN, f"if the call at {call.place} reaches it: {why}")
    if not (names := ", ".join(lacking(ours, theirs))):
        return OK
    for call in calls:
        if call.shape.is_open and call.is_certain:
            detail = f"the replacement lacks {names}, which the call at {call.place} may unpack"
            return Judgement(Verdict.UNKNOWN, detail)
    return Judgement(Verdict.OK, f"the replacement lacks {names}, which no call found passes")


def judge_class(now: Snapshot, target: Target, replacement: ast.ClassDef) -> Judgement:
    """Judge a class that takes another's place, by its constructor and its overriding methods."""
    results = []
    for method in replacement.body:
        if isinstance(method, DefNode) and not _is_accessor(method):
            member = Target(target.module, (*target.path, method.name))
            subject = target if method.name == "__init__" else member
            found = judge_calls(now, subject, method.args, implicit=implicit_arguments(method))
            if found.verdict is not Verdict.OK:
                results.append(Judgement(found.verdict, f"{method.name}: {found.detail}"))
    return combined(results)


def judge_forwarding(now: Snapshot, target: Target, calls: Iterable[ast.Call]) -> Judgement:
    """Whether upstream still takes a wrapper's calls to the original, which pass ``self`` too."""
    is_class = any(isinstance(d.node, ast.ClassDef) for d in now.resolve(target).definitions)
    signatures = [applied(s, Shape(int(is_class))) for s, _ in upstream_signatures(now, target)]
    for call in calls:
        reasons = [refusal(signature, Shape.of(call)) for signature in signatures]
        if reasons and all(reasons):
            detail = f"upstream takes {written(signatures[0])}, so the call to the original"
            return Judgement(
                Verdict.SIGNATURE, f"{detail} on line {call.lineno} fails: {reasons[0]}"
            )
    return OK
