"""The plugin's own test of the release raises on this one, and did not on the base."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import PinContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Change, Finding, Verdict


@rule(PinContact)
def judge(case: Case[PinContact]) -> Iterator[Finding]:
    yield case.finding(
        Verdict.REFUSED,
        "this test of the release leads to an error",
        "Let the release through, once the code behind the test works on it.",
        change=Change("vllm", "is refused by the plugin", is_new=False),
    )
