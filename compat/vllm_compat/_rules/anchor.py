"""An edit with ``str.replace`` looks for text that upstream no longer has, and so does nothing."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import Reach
from vllm_compat._contacts.edits import AnchorContact
from vllm_compat._errors import shown
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.symbols import has_text, symbol


@rule(AnchorContact)
def judge(case: Case[AnchorContact]) -> Iterator[Finding]:
    edit, release, target = case.contact, case.release, case.target
    ran_before = case.before is not None and case.before.reach.may_run
    is_expected = edit.reach.may_run or (edit.reach is Reach.SKIPPED and ran_before)
    if not is_expected or has_text(release, target, edit.is_dedented, edit.anchor):
        return
    if not symbol(release, target).is_defined:
        # Where the name is read for getsource, that read is what fails.
        if not target.path:
            why, moved, change = absence(case, target)
            step = f"Edit {moved} instead." if moved else "Drop the edit."
            yield case.finding(
                Verdict.MISSING, why, step, moved_to=moved, change=change, cause="missing"
            )
    elif edit.new and edit.new.strip() and _has_arrived(case, edit.new):
        yield case.finding(Verdict.OBSOLETE, "upstream now has the edited text", "Drop the edit.")
    else:
        quoted = shown(edit.anchor.strip().partition("\n")[0])
        yield case.finding(
            Verdict.MISSING,
            f"the text to replace, {quoted}, is not in {target}, which is left as it was",
            "Find the text's successor, or declare the edit with Patch.edit, which fails loudly.",
            kind=FindingKind.NO_OP,
            change=case.change(target, f"lacks the text {quoted}"),
            cause="missing",
        )


def _has_arrived(case: Case[AnchorContact], text: str) -> bool:
    is_dedented = case.contact.is_dedented
    was_there = has_text(case.base, case.old_target, is_dedented, text)
    is_there = has_text(case.release, case.target, is_dedented, text)
    return is_there and (case.base is case.release or not was_there)
