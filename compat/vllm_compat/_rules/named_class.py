"""A text that vLLM is given names a class of its own that is gone."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.named_classes import NamedClass
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.symbols import symbol


@rule(NamedClass)
def judge(case: Case[NamedClass]) -> Iterator[Finding]:
    if symbol(case.release, case.target).exists is not False:
        return
    why, moved, change = absence(case, case.target)
    yield case.finding(
        Verdict.MISSING,
        f"loading the class of this name fails: {why}",
        f"Name {moved}." if moved else "Name its successor, or a class of your own.",
        moved_to=moved,
        change=change,
        cause="missing",
    )
