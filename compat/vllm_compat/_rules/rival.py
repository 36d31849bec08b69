"""Two sites of one plugin put code into the same attribute, so that their order decides."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import Idiom, PatchContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.symbols import symbol

_MAX_RIVALS = 20


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    contact, scene = case.contact, case.scene
    if not contact.reach.may_run or not _competes(case, contact):
        return
    places = []
    for other in scene.patches[scene.attribute(contact.target)][:_MAX_RIVALS]:
        if other is not contact and _competes(case, other) and not contact.excludes(other):
            places.append(str(other.place))
    if places:
        yield case.finding(
            Verdict.OK,
            f"also patched at {', '.join(places)}",
            "Keep one, or make sure that they run in the order meant.",
            kind=FindingKind.RIVAL,
            related=tuple(places),
        )


def _competes(case: Case[PatchContact], patch: PatchContact) -> bool:
    """A variable that is set twice is state, a mock is undone, and declared patches stack."""
    if patch.idiom in (Idiom.TABLE, Idiom.MOCK) or patch.idiom.is_declared:
        return False
    return bool(patch.parts) or symbol(case.release, patch.target).is_a(
        "module", "class", "function"
    )
