"""A declared patch's removal condition holds, or source cannot tell whether it does."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import DeclarationContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.symbols import ConditionFacts, symbol


@rule(DeclarationContact)
def judge(case: Case[DeclarationContact]) -> Iterator[Finding]:
    release, condition, package = case.release, case.contact.condition, case.contact.package
    holds, sentence = condition.holds(ConditionFacts(release), package), condition.sentence(package)
    if holds:
        step = "Delete the patch once no older release has to work."
        yield case.finding(Verdict.OBSOLETE, f"no longer needed: {sentence}", step)
    if holds is not None:
        return
    # A condition on a package or a version that was not given does not spoil the verdict.
    given = [symbol(release, t) for t in condition.targets() if release.has_module(t.root)]
    reasons = [found.reason for found in given if found.exists is None]
    if reasons or (given and release.version_of(package)):
        detail = f"the removal condition cannot be decided: {(reasons or [sentence])[0]}"
        yield case.finding(Verdict.UNKNOWN, detail, "Check it yourself.")
    else:
        yield case.finding(Verdict.OK, "the removal condition was not judged")
