"""An ``except`` hides that a name has only moved, or leads to a fallback that fails as well."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.fallbacks import CaughtImport
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.moves import certain_move


@rule(CaughtImport)
def judge(case: Case[CaughtImport]) -> Iterator[Finding]:
    if case.contact.is_fatal:
        effect, kind = "its fallback fails too", FindingKind.CRASH
    elif _is_still_to_be_had(case):
        effect, kind = "the error is swallowed, and the code goes on without it", FindingKind.NO_OP
    else:
        return
    why, moved, change = absence(case, case.target)
    step = f"Import {moved}." if moved else "Find its successor."
    yield case.finding(
        Verdict.MISSING, f"{effect}: {why}", step, kind=kind, moved_to=moved, change=change
    )


def _is_still_to_be_had(case: Case[CaughtImport]) -> bool:
    """Whether it is in a module that this file does not take it from."""
    new = certain_move(case.release, case.target, case.base)
    lines = case.scene.survey.files[case.contact.place.file].lines
    return new is not None and not any(f"from {new.module} " in s and new.name in s for s in lines)
