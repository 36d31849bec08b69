"""A patch adds a name, and upstream has come to define its own."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import Idiom, PatchContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.symbols import fingerprint, symbol


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    origins, idiom = symbol(case.release, case.target).origins, case.contact.idiom
    adds = idiom is Idiom.ADD if idiom.is_declared else symbol(case.base, case.old_target).is_gone
    if not origins or not adds:
        return
    theirs = origins[0]
    is_inherited = theirs.target.owner not in symbol(case.release, case.target.owner).homes
    if is_inherited and "abstractmethod" in theirs.decorators:
        return
    yield case.finding(
        Verdict.COLLIDES,
        f"upstream now has its own, at {theirs.place}",
        "Drop the patch, or make it fit upstream's.",
        change=case.change(case.target, "is new"),
        fingerprint=fingerprint(case.release, case.target) or "",
    )
