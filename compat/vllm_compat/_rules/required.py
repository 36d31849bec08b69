"""A required patch has no variant for a release on which it is not obsolete, so vLLM stops."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import DeclarationContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict


@rule(DeclarationContact)
def judge(case: Case[DeclarationContact]) -> Iterator[Finding]:
    if case.contact.is_unmet:
        yield case.finding(
            Verdict.MISSING,
            "it is required, no range covers this release, and its removal condition does not hold",
            "Give it a variant for this release, or widen a range.",
            cause="required",
        )
