"""A declared patch names a replacement that is not there, or whose module does not parse."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import PatchContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    for replacement in case.contact.replacements:
        if replacement.problem:
            detail = f"the replacement does not load: {replacement.problem}"
            yield case.finding(Verdict.MISSING, detail, "Repair it.", cause=replacement.problem)
