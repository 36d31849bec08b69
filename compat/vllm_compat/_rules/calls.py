"""A call of one of vLLM's functions or classes, by name, whose arguments do not bind."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import CallContact
from vllm_compat._contacts.feature_tests import tried_first
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.signatures import CallShape, applied, refusal, written
from vllm_compat._upstream.symbols import callees, symbol

#: Any other decorator may change what a function or class takes.
_HARMLESS = {
    "abstractmethod",
    "cache",
    "classmethod",
    "contextmanager",
    "lru_cache",
    "staticmethod",
}


@rule(CallContact)
def judge(case: Case[CallContact]) -> Iterator[Finding]:
    target, shape = case.target, case.contact.shape
    complaint = _complaint(case.release, target, shape)
    if not complaint:
        return
    file, line = case.scene.survey.files[case.contact.place.file], case.contact.place.line
    for call in tried_first(file, line, case.contact.name.rpartition(".")[2]):
        if _binds(case.release, target, CallShape.of(call)):
            return
    if any(case.scene.attribute(name) in case.scene.patches for name in (target, case.old_target)):
        return
    if not _is_plain(case.release, target) and not _binds(case.base, case.old_target, shape):
        return
    takes = written(callees(case.release, target)[0].signature)
    yield case.finding(
        Verdict.SIGNATURE,
        f"the call raises TypeError: {complaint} (upstream takes {takes})",
        "Pass what upstream now takes.",
        change=case.change_of_parameters(target),
        cause=complaint,
    )


def _complaint(release: Release, target: Target, shape: CallShape) -> str | None:
    """Python's, if none of the target's definitions takes the call."""
    found = symbol(release, target)
    is_bound = found.is_a("class") or "classmethod" in found.decorators
    complaints = []
    for callee in callees(release, target):
        complaints.append(refusal(applied(callee.signature, CallShape(int(is_bound))), shape))
    return complaints[0] if complaints and all(complaints) else None


def _binds(release: Release, target: Target, shape: CallShape) -> bool:
    return bool(callees(release, target)) and not _complaint(release, target, shape)


def _is_plain(release: Release, target: Target) -> bool:
    """Whether the parameters as they are written are all that there is to know."""
    found = symbol(release, target)
    return found.is_a("function") and found.decorators <= _HARMLESS
