"""A patch whose target is gone: it raises, or it does nothing and says nothing."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import Idiom, OnFailure, PatchContact, Reach
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.symbols import symbol

#: These change something that has to be there.
_NEED_A_TARGET = {Idiom.MOCK, Idiom.WRAPT, Idiom.TABLE, Idiom.DELETE, Idiom.WRAP, Idiom.REPLACE}
_SKIPPED = "a hasattr guard or an except clause skips it without a word"


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    contact, found = case.contact, symbol(case.release, case.target)
    if found.is_defined or (found.origins and contact.idiom not in (Idiom.WRAP, Idiom.REPLACE)):
        if found.exists is None:
            yield case.finding(Verdict.OK, found.reason)
    elif found.exists is None:
        yield case.finding(Verdict.UNKNOWN, found.reason, "Check it yourself.")
    elif not _is_addition(case):
        yield _lost(case)
    elif contact.reach is Reach.SKIPPED and not contact.is_shim:
        yield case.finding(Verdict.ADDS, f"{found.reason}; {_SKIPPED}", kind=FindingKind.NO_OP)
    else:
        yield case.finding(Verdict.ADDS, found.reason)


def _has_owner(case: Case[PatchContact]) -> bool:
    return not case.target.path or symbol(case.release, case.target.owner).is_defined


def _is_addition(case: Case[PatchContact]) -> bool:
    contact, before = case.contact, case.before
    if contact.idiom in _NEED_A_TARGET or not _has_owner(case):
        return False
    if contact.idiom is Idiom.ADD or (contact.is_shim and contact.reach.may_run):
        return True
    # What reads its target first, and was not written for the base, takes it to be there.
    if contact.on_failure is OnFailure.RAISES and not (before and before.reach.may_run):
        return False
    return not symbol(case.base, case.old_target).origins


def _lost(case: Case[PatchContact]) -> Finding:
    is_addition = case.contact.idiom is Idiom.ADD
    why, moved, change = absence(case, case.target.owner if is_addition else case.target)
    step = f"Patch {moved} instead." if moved else "Find its successor, or drop the patch."
    silence = _silence(case)
    return case.finding(
        Verdict.MISSING,
        f"{why}; {silence}" if silence else why,
        step,
        kind=FindingKind.NO_OP if silence else FindingKind.CRASH,
        moved_to=moved,
        change=change,
        cause="missing",
    )


def _silence(case: Case[PatchContact]) -> str:
    """How it comes to do nothing without an error, if it does."""
    contact, before = case.contact, case.before
    if not contact.reach.may_run:
        ran_before = before is not None and before.reach.may_run
        return _SKIPPED if contact.reach is Reach.SKIPPED and ran_before else ""
    if contact.on_failure is OnFailure.CAUGHT:
        return "an except clause hides any error"
    if contact.on_failure is OnFailure.SILENT and _has_owner(case):
        return "the assignment still succeeds, and nothing reads the name"
    return ""
