"""The code that a patch replaces or wraps has changed since it was reviewed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal

from vllm_compat._contacts.contact import Idiom, Part, PatchContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.index import without_remarks
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.symbols import assignment_fingerprint, diff, fingerprint, symbol

#: From the most to the least exposed to a change in upstream's body.
Style = Literal["copy", "replacement", "wrapper"]
_ADVICE: dict[Style, tuple[str, str]] = {
    "copy": ("the patch copies the old body", "Carry upstream's change over to the copy."),
    "replacement": ("the patch replaces it", "Check that the replacement needs no such change."),
    "wrapper": ("the patch builds on it", "Check that the patch is still right, and needed."),
}
#: The share of their words that a copy and its original have in common.
_COPIED = 0.5


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    release, base, target, old = case.release, case.base, case.target, case.old_target
    found, before = symbol(release, target), symbol(base, old)
    if not found.origins or case.contact.idiom is Idiom.ADD or not (before.origins or case.review):
        return
    # What only instances have is known by the statement that gives it to them.
    is_assigned = False in (found.exists, before.exists) and not case.review
    measure = assignment_fingerprint if is_assigned else fingerprint
    current = measure(release, target)
    reviewed = case.review.fingerprints if case.review else {measure(base, old)}
    if current is None or None in reviewed:
        yield case.finding(Verdict.UNKNOWN, f"the definition of {target} cannot be read")
    elif current not in reviewed and (found.is_defined or is_assigned):
        yield _changed(case)
    elif target != old:
        yield case.finding(Verdict.OK, f"here the plugin patches {target.dotted}")


def _changed(case: Case[PatchContact]) -> Finding:
    target, old = case.target, case.old_target
    detail = f"changed since {case.review.since if case.review else case.base.label}"
    if case.base is case.release:
        return case.finding(Verdict.BODY, f"{detail}, whose source is not at hand to diff")
    if target != old:
        detail = f"here the plugin patches {target.dotted}, which has {detail}"
    style = style_of(case.before or case.contact, case.base)
    why, step = _ADVICE[style]
    return case.finding(
        Verdict.BODY,
        f"{detail}; {why}",
        step,
        change=case.change(target, "has another body"),
        diff=diff(case.base, old, case.release, target),
        fingerprint=fingerprint(case.release, target) or "",
        order=list(_ADVICE).index(style),
    )


def style_of(patch: PatchContact, base: Release) -> Style:
    """Whether the replacement copies upstream's body, calls the original, or does neither."""
    if patch.idiom in (Idiom.WRAPT, Idiom.TABLE):
        return "wrapper"
    styles = {_style(part, base, patch.target) for part in patch.parts}
    if "copy" in styles:
        return "copy"
    return "wrapper" if styles == {"wrapper"} else "replacement"


def _style(part: Part, base: Release, target: Target) -> Style:
    if part.member:
        target = Target(target.module, (*target.path, part.member))
    if part.builds_on_original or (part.member and not symbol(base, target).origins):
        return "wrapper"
    return "copy" if _is_copy(base, target, part.text) else "replacement"


@fact
def _is_copy(base: Release, target: Target, text: str) -> bool:
    texts = base.code.skimmed(target), without_remarks(text)
    theirs, ours = (re.findall(r"\w+", each.partition(":\n")[2]) for each in texts)
    matcher = SequenceMatcher(None, theirs, ours)
    return bool(theirs) and matcher.quick_ratio() >= _COPIED and matcher.ratio() >= _COPIED
