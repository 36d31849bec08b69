"""How the rules word a name that is gone."""

from __future__ import annotations

from typing import Any, NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case
from vllm_compat._rules._finding import Change, Finding, Verdict
from vllm_compat._upstream.moves import moved_to
from vllm_compat._upstream.symbols import symbol


class Absence(NamedTuple):
    detail: str
    moved_to: str | None = None
    change: Change | None = None


def absence(case: Case[Any], target: Target) -> Absence:
    """Why the release lacks this, and where it probably went."""
    found = symbol(case.release, target)
    if case.is_background:
        return Absence(found.reason)
    base = None if case.base is case.release else case.base
    moved = None if found.origins else moved_to(case.release, target, base)
    if moved is None:
        lost = target
        while lost.path and not symbol(case.release, lost.owner).is_defined:
            lost = lost.owner
        return Absence(found.reason, None, case.change(lost, "is gone"))
    verb = "moved" if moved.name == target.name else "renamed"
    detail = f"{found.reason}; probably {verb} to {moved}"
    if moved.path == target.path and case.release.has_module(target.module) is False:
        change = case.change(Target(target.module), f"moved to {moved.module}")
    else:
        what = f"moved to {moved}" if verb == "moved" else f"was renamed to {moved}"
        change = case.change(target, what, now=moved)
    return Absence(detail, str(moved), change)


def failed_use(case: Case[Any], effect: str, *, verb: str, otherwise: str, **more: Any) -> Finding:
    """The contact's target is gone. The step is to `verb` its new name, if one is known."""
    why, moved, change = absence(case, case.target)
    step = f"{verb} {moved}." if moved else otherwise
    return case.finding(
        Verdict.MISSING, f"{effect}: {why}", step, moved_to=moved, change=change, **more
    )
