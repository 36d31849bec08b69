"""Upstream's modules import the target by name, and can so keep the unpatched object."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import Idiom, PatchContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.symbols import importers, is_package, symbol


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    contact, release, target = case.contact, case.release, case.target
    if contact.sweeps or contact.idiom in (Idiom.TABLE, Idiom.CODE) or not contact.reach.may_run:
        return
    homes = {home.module for home in symbol(release, target).homes}
    if target.module not in homes and not is_package(release, target.module):
        return  # The site is itself the repair of one importer.
    modules = importers(release, target)
    stale = tuple(name for name in modules if Target(name, target.path) not in case.scene.patches)
    if stale:
        yield case.finding(
            Verdict.OK,
            f"imported by name in {', '.join(stale)}",
            "Patch before they are imported, or patch their copies too.",
            kind=FindingKind.STALE,
            related=stale,
        )
