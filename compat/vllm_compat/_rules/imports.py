"""An import of a module or a name that the release lacks."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import ImportContact
from vllm_compat._rules._absence import failed_use
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding
from vllm_compat._upstream.symbols import symbol


@rule(ImportContact)
def judge(case: Case[ImportContact]) -> Iterator[Finding]:
    if symbol(case.release, case.target).exists is not False:
        return
    is_lazy = case.contact.is_lazy
    effect = "this function fails when called" if is_lazy else "this file no longer imports"
    step = "Drop or guard the import."
    yield failed_use(
        case, effect, verb="Import", otherwise=step, cause="missing", order=int(is_lazy)
    )
