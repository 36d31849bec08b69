"""A replacement cannot take one of upstream's calls. For a class, each of its methods counts."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import Parameter

from vllm_compat._contacts.contact import Idiom, Part, PatchContact, Replacement
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._rules._fitting import Misfit, misfits
from vllm_compat._upstream.callers import UpstreamCall, calls_through_variables, calls_to
from vllm_compat._upstream.signatures import CallShape, applied, written
from vllm_compat._upstream.symbols import Callee, callees, is_package, symbol

_PROPERTIES = {"property", "cached_property"}
_VARIADIC = {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    if case.contact.is_kernel:
        return
    options = [list(_of_replacement(case, option)) for option in case.contact.replacements]
    has_way_out = any(all(f.verdict is Verdict.OK for f in findings) for findings in options)
    for findings in options:
        for finding in findings:
            if has_way_out and finding.kind is FindingKind.CRASH:
                finding.verdict, finding.kind = Verdict.UNKNOWN, FindingKind.UNKNOWN
                finding.detail = f"for one of its possible replacements, {finding.detail}"
            yield finding


def _of_replacement(case: Case[PatchContact], replacement: Replacement) -> Iterator[Finding]:
    theirs = callees(case.release, case.target)
    # A helper or wrapt passes the arguments on, whatever they are.
    if (
        theirs
        and not replacement.is_known
        and case.contact.idiom not in (Idiom.WRAPT, Idiom.HELPER)
    ):
        detail = "the source does not show what the replacement takes"
        cause = written(theirs[0].signature)
        yield case.finding(Verdict.UNKNOWN, detail, "Check it yourself.", cause=cause)
    for part in replacement.parts:
        subject = case.target
        if part.member not in (None, "__init__"):
            subject = Target(subject.module, (*subject.path, str(part.member)))
        for misfit in _of_part(case, part, subject):
            yield _worded(case, part, subject, misfit)


def _of_part(case: Case[PatchContact], part: Part, subject: Target) -> Iterator[Misfit]:
    found = symbol(case.release, subject)
    if part.binding == "property" or found.decorators & _PROPERTIES:
        return
    for callee in callees(case.release, subject):
        if _is_placeholder(callee) and not calls_to(case.release, subject):
            continue
        for signature in part.signatures:
            # A plain function in a classmethod's place gets no `cls` from a call on the class.
            tries = [
                list(misfits(callee, signature, implicit, lambda: _calls(case, part, subject)))
                for implicit in _implicit(case.contact, part, callee, found.decorators)
            ]
            yield from min(tries, key=lambda t: any(m.verdict is Verdict.SIGNATURE for m in t))


def _implicit(patch: PatchContact, part: Part, callee: Callee, decorators: set[str]) -> list[int]:
    """How many of the part's parameters Python may fill in."""
    is_on_class = part.member or (len(patch.target.path) > 1 and not patch.is_on_instance)
    if not is_on_class or part.binding in ("bound", "staticmethod"):
        return [0]
    if part.member or part.binding == "classmethod":
        return [1]
    may_stay_plain = "classmethod" in decorators and not patch.idiom.is_declared
    return [callee.implicit, 0] if may_stay_plain else [callee.implicit]


def _is_placeholder(callee: Callee) -> bool:
    """``def f(*args, **kwargs)`` does not say what it will be given."""
    parameters = applied(callee.signature, CallShape(callee.implicit)).parameters.values()
    return {parameter.kind for parameter in parameters} == _VARIADIC


def _calls(case: Case[PatchContact], part: Part, subject: Target) -> list[UpstreamCall]:
    release, target = case.release, case.target
    calls = list(calls_to(release, subject))
    if case.contact.idiom is Idiom.MODULE_SWAP:  # The module's own code has gone with it.
        calls = [call for call in calls if call.caller.module != target.module]
    homes = {home.module for home in symbol(release, target).homes}
    # Where a plain module only imports the name, no other module's calls reach the replacement.
    is_a_copy = len(target.path) == 1 and target.module not in homes
    if subject == target and is_a_copy and not is_package(release, target.module):
        return [call for call in calls if call.caller.module == target.module]
    if part.member == "__init__":
        calls += calls_through_variables(release, subject)
    return calls


def _worded(case: Case[PatchContact], part: Part, subject: Target, misfit: Misfit) -> Finding:
    detail = f"{part.member}: {misfit.detail}" if part.member else misfit.detail
    if misfit.verdict is Verdict.OK:
        return case.finding(Verdict.OK, detail)
    finding = case.finding(
        misfit.verdict,
        detail,
        "Give the replacement upstream's parameters.",
        change=None if case.is_background else case.change_of_parameters(subject),
        cause=f"{part.member} {misfit.cause}",
    )
    if misfit.call and misfit.call.caller != subject and case.scene.replaces(misfit.call.caller):
        finding.kind = FindingKind.OFF
        finding.detail += f", but the plugin replaces {misfit.call.caller.name} too"
    return finding
