"""An import of a module or a name that the release lacks."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import ImportContact
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.symbols import symbol


@rule(ImportContact)
def judge(case: Case[ImportContact]) -> Iterator[Finding]:
    if symbol(case.release, case.target).exists is not False:
        return
    why, moved, change = absence(case, case.target)
    is_lazy = case.contact.is_lazy
    effect = "this function fails when called" if is_lazy else "this file no longer imports"
    yield case.finding(
        Verdict.MISSING,
        f"{effect}: {why}",
        f"Import {moved}." if moved else "Drop or guard the import.",
        moved_to=moved,
        change=change,
        cause="missing",
        order=int(is_lazy),
    )
