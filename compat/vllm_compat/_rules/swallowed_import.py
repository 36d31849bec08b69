"""An ``except`` takes a name for gone that has only moved, and the code goes on without it."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.fallbacks import SwallowedImport
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.moves import certain_move


@rule(SwallowedImport)
def judge(case: Case[SwallowedImport]) -> Iterator[Finding]:
    new = certain_move(case.release, case.target, case.base)
    file = case.scene.survey.files[case.contact.place.file]
    if new is None or any(
        f"from {new.module} " in line and new.name in line for line in file.lines
    ):
        return
    why, moved, change = absence(case, case.target)
    yield case.finding(
        Verdict.MISSING,
        f"the error is swallowed, and the code goes on without it: {why}",
        f"Import {moved}.",
        kind=FindingKind.NO_OP,
        moved_to=moved,
        change=change,
    )
