"""A wrapper calls the original in a way that upstream does not take."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind, Idiom, PatchContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.signatures import CallShape, applied, refusal, written
from vllm_compat._upstream.symbols import callees, symbol


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    calls = [
        call for part in case.contact.parts if not part.member for call in part.calls_to_original
    ]
    if not calls:
        return
    found = symbol(case.release, case.target)
    is_bound = found.is_a("class") or case.contact.is_on_instance
    # What is read from the class is bound to it, and what a wrap is given is not.
    is_bound |= "classmethod" in found.decorators and case.contact.idiom is not Idiom.WRAP
    signatures = [
        applied(callee.signature, CallShape(int(is_bound)))
        for callee in callees(case.release, case.target)
    ]
    for place, shape in calls:
        complaints = [refusal(signature, shape) for signature in signatures]
        if complaints and all(complaints):
            detail = f"upstream takes {written(signatures[0])}, so the call to the original fails"
            yield case.finding(
                Verdict.SIGNATURE,
                f"{detail}: {complaints[0]}",
                "Pass what upstream now takes.",
                place=place,
                through=ContactKind.CALL,
                change=case.change_of_parameters(case.target),
                cause=f"{place} {complaints[0]}",
            )
