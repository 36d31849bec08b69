"""A text that vLLM is given names a class of its own that is gone."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.named_classes import NamedClass
from vllm_compat._rules._absence import failed_use
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding
from vllm_compat._upstream.symbols import symbol


@rule(NamedClass)
def judge(case: Case[NamedClass]) -> Iterator[Finding]:
    if symbol(case.release, case.target).exists is not False:
        return
    effect = "loading the class of this name fails"
    step = "Name its successor, or a class of your own."
    yield failed_use(case, effect, verb="Name", otherwise=step, cause="missing")
