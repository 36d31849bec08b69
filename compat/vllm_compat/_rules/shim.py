"""A patch on a name that its module now only forwards, through ``__getattr__``."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import Idiom, PatchContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.moves import moved_to
from vllm_compat._upstream.symbols import is_forwarded, symbol, taken_from


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    release, target, old = case.release, case.target, case.old_target
    # A table is changed in place, through whichever name it is reached.
    if case.contact.idiom is Idiom.TABLE or not is_forwarded(release, target):
        return
    was_bound = symbol(case.base, old).is_defined and not is_forwarded(case.base, old)
    if not was_bound or target.name in dict(taken_from(release, target.module)):
        return
    homes = [home for home in symbol(release, target).homes if home.module != target.module]
    moved = min(homes) if homes else moved_to(release, target, case.base)
    if moved and case.scene.attribute(moved) in case.scene.patches:
        return
    yield case.finding(
        Verdict.MISSING,
        f"{target.module} only forwards '{target.name}' through its __getattr__, and nothing in "
        "vLLM takes it from there",
        f"Patch {moved} instead." if moved else "Find its successor, or drop the patch.",
        kind=FindingKind.NO_OP,
        moved_to=moved and str(moved),
        change=case.change(target, f"moved to {moved}" if moved else "is gone", now=moved),
    )
