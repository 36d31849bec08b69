"""An object in ``sys.modules`` lacks a name that upstream imports from that module."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import Idiom, PatchContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.symbols import taken_from


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    contact, module = case.contact, case.target.module
    if contact.idiom is not Idiom.MODULE_SWAP or len(contact.replacements) != 1:
        return
    names = contact.replacements[0].names
    if names is None:
        return
    # What the base imported too, and the stand-in lacks, is on a path that never runs.
    known = {*names, *dict(taken_from(case.base, module))}
    for name, place in taken_from(case.release, module):
        if name not in known:
            yield case.finding(
                Verdict.MISSING,
                f"{place} now takes '{name}' from {module}, and the stand-in lacks it",
                f"Give the stand-in '{name}'.",
                change=case.change(Target(module, (name,)), "is now used"),
            )
