"""A use of ``torch.ops.vllm.name``, which vLLM no longer registers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from vllm_compat._contacts.typed.ops import LostOp
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict


@rule(LostOp)
def judge(case: Case[LostOp]) -> Iterator[Finding]:
    name = case.contact.name
    yield case.finding(
        Verdict.MISSING,
        f"vLLM no longer registers `{name}`, so using it raises AttributeError",
        "Call what upstream now calls, or register the op yourself.",
        change=replace(case.change(case.target, "is no longer registered"), symbol=name, new=None),
    )
