"""Is an upstream definition still there, and still the same?"""

from __future__ import annotations

from difflib import unified_diff

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Codebase
from vllm_compat._static.moves import find_move
from vllm_compat._static.snapshot import Snapshot
from vllm_compat._static.verdicts import Judgement, Verdict


def judge_definition(now: Snapshot, target: Target, base: Snapshot | None) -> Judgement:
    """``ok``, ``body`` with a diff, ``missing`` with the new place, or ``unknown``.

    Docstrings, comments, formatting and functions' annotations are no change. Without a `base`,
    or with one that lacks the target, only its presence is judged.
    """
    presence = judge_presence(now, target, base)
    if presence.verdict is not Verdict.OK or base is None or not base.resolve(target).is_defined:
        return presence
    old, new = base.fingerprint(target), now.fingerprint(target)
    if old is None or new is None:
        return Judgement(Verdict.UNKNOWN, f"the definition of {target} cannot be read")
    if old == new:
        return presence
    return Judgement(Verdict.BODY, f"changed since {base.label}", diff=diff(base, now, target))


def judge_presence(now: Snapshot, target: Target, base: Codebase | None = None) -> Judgement:
    """``ok`` if upstream defines it, if only under a condition. `base` helps to find a move."""
    found = now.resolve(target)
    if found.is_defined:
        return Judgement(Verdict.OK, "" if found.exists else found.reason)
    if found.exists is None:
        return Judgement(Verdict.UNKNOWN, found.reason)
    moved = None if found.definitions else find_move(now, target, base)
    if moved is None:
        return Judgement(Verdict.MISSING, found.reason)
    verb = "moved" if moved.name == target.name else "renamed"
    return Judgement(Verdict.MISSING, f"{found.reason}; probably {verb} to {moved}", str(moved))


def diff(base: Snapshot, now: Snapshot, target: Target, old: Target | None = None) -> str | None:
    """A unified diff of a definition. `old` is its name in `base`, if that was another."""
    before = base.source(old or target, annotations=False)
    after = now.source(target, annotations=False)
    if before is None or after is None:
        return None
    lines = unified_diff(before.split("\n"), after.split("\n"), base.label, now.label, lineterm="")
    return "\n".join(lines) or None
