"""A kernel that is overridden through ``register_kernels`` is gone, or its arguments changed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from vllm_compat._contacts.kernels import KernelContact
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._rules._fitting import misfits
from vllm_compat._upstream.callers import calls_to
from vllm_compat._upstream.symbols import callees, symbol

_STEP = "Give the override the kernel's parameters."


@rule(KernelContact)
def judge(case: Case[KernelContact]) -> Iterator[Finding]:
    release, target = case.release, case.target
    if symbol(release, target).is_gone:
        why, moved, change = absence(case, target)
        step = f"Override {moved} instead." if moved else "Drop the override."
        detail = f"register_kernels raises: {why}"
        yield case.finding(
            Verdict.MISSING, detail, step, moved_to=moved, change=change, cause="missing"
        )
        return
    # vLLM passes arguments by position where the names differ, so only a change says anything.
    theirs, before = callees(release, target), callees(case.base, case.old_target)
    if not theirs or not before or theirs == before:
        return
    change = case.change_of_parameters(target)
    if not case.contact.parts:
        detail = "the kernel's arguments changed, and the source does not show the override's"
        yield case.finding(Verdict.UNKNOWN, detail, _STEP, change=change)
    for part in case.contact.parts:
        for signature in part.signatures:
            kernel = theirs[0]._replace(implicit=0)
            for misfit in misfits(kernel, signature, 0, partial(calls_to, release, target)):
                yield case.finding(misfit.verdict, misfit.detail, _STEP, change=change)
