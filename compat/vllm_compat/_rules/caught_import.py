"""An ``except`` hides that a name has only moved, or leads to a fallback that fails as well."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.fallbacks import CaughtImport
from vllm_compat._rules._absence import failed_use
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind
from vllm_compat._upstream.moves import certain_move


@rule(CaughtImport)
def judge(case: Case[CaughtImport]) -> Iterator[Finding]:
    if case.contact.is_fatal:
        effect, kind = "its fallback fails too", FindingKind.CRASH
    elif _is_still_to_be_had(case):
        effect, kind = "the error is swallowed, and the code goes on without it", FindingKind.NO_OP
    else:
        return
    yield failed_use(case, effect, verb="Import", otherwise="Find its successor.", kind=kind)


def _is_still_to_be_had(case: Case[CaughtImport]) -> bool:
    """Whether it is in a module that this file does not take it from."""
    new = certain_move(case.release, case.target, case.base)
    lines = case.scene.survey.files[case.contact.place.file].lines
    return new is not None and not any(f"from {new.module} " in s and new.name in s for s in lines)
