"""A patch that cannot be judged, as its target is not known or is not vLLM's."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import StraySite
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict


@rule(StraySite)
def judge(case: Case[StraySite]) -> Iterator[Finding]:
    if case.contact.is_foreign:
        yield case.finding(Verdict.NOT_VLLM, case.contact.why)
    else:
        step = "Check it yourself, then mark it '# vllm-compat: ignore'."
        yield case.finding(Verdict.UNKNOWN, case.contact.why, step)
