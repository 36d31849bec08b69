"""A read of ``module.name`` or ``Class.name``, where the owner is there and the name is not."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import ReadContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.symbols import symbol


@rule(ReadContact)
def judge(case: Case[ReadContact]) -> Iterator[Finding]:
    target = case.target
    if (
        not symbol(case.release, target).is_gone
        or not symbol(case.release, target.owner).is_defined
    ):
        return
    if _is_imported(case.release, target):
        return
    why, moved, change = absence(case, target)
    step = f"Use {moved}." if moved else "Find its successor, or guard the use."
    detail = f"reading it raises AttributeError: {why}"
    yield case.finding(
        Verdict.MISSING, detail, step, moved_to=moved, change=change, cause="missing"
    )


@fact
def _is_imported(release: Release, target: Target) -> bool:
    """What a module itself imports is there, if only in a compiled module that the source lacks."""
    module = release.code.module(target.module)
    return bool(len(target.path) == 1 and module and module.scope and module.scope.get(target.name))
