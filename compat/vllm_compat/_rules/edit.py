"""An `edit` or a diff no longer applies, or is already upstream. The runtime's matcher decides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from vllm_compat._contacts.edits import EditContact
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.scene import Scene
from vllm_compat._declare.sources import SourceChange
from vllm_compat._resolve.edits import EditOutcome, Mismatch, match_change, rewrite
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Change, Finding, Verdict


@rule(EditContact)
def judge(case: Case[EditContact]) -> Iterator[Finding]:
    edit = case.contact
    outcome = _outcomes(case.scene)[edit.group]
    if edit.is_loose and _outcomes(case.base_scene)[edit.group].verdict != "applies":
        detail = "it does not apply to the base, and so was not judged"
        yield case.finding(Verdict.UNKNOWN, detail, "If it is for another release, --exclude it.")
    elif outcome.verdict == "applies":
        yield case.finding(Verdict.OK, "applies")
    elif outcome.verdict == "upstream":
        yield case.finding(Verdict.OBSOLETE, "upstream already has this change", "Delete it.")
    elif outcome.verdict == "unknown":
        yield case.finding(Verdict.UNKNOWN, outcome.reason, "Give that package with --with.")
    else:
        yield from (
            _broken(case, each) for each in outcome.mismatches if each.change is edit.change
        )


def _broken(case: Case[EditContact], mismatch: Mismatch) -> Finding:
    edit = case.contact
    is_new = case.base is not case.release and not mismatch.rivals
    return case.finding(
        Verdict.COLLIDES if mismatch.rivals else Verdict.MISSING,
        f"it no longer applies: {mismatch.cause}" if is_new else mismatch.cause,
        "Make it anew on this release, or end its range.",
        place=Place(edit.place.file, mismatch.line) if edit.is_loose else edit.place,
        change=Change(mismatch.file or edit.name, "has other text where it is edited", is_new),
        diff=mismatch.code or None,
        cause=f"{mismatch.line}",
    )


@lru_cache(maxsize=4)
def _outcomes(scene: Scene) -> dict[str, EditOutcome]:
    """By group. A loose diff stands alone, or else on top of those before it in its folder."""
    groups: dict[str, list[SourceChange]] = defaultdict(list)
    series: dict[str, list[SourceChange]] = defaultdict(list)
    found, optional = {}, set()
    with scene.release.shelf.reading():
        code = scene.release.code
        for edit in scene.contacts:
            if isinstance(edit, EditContact) and not edit.is_loose:
                groups[edit.group].append(edit.change)
                optional |= {edit.group} if edit.is_optional else set()
            elif isinstance(edit, EditContact):
                earlier = series[edit.group.rpartition("/")[0]]
                outcome = match_change(code, edit.change)
                if outcome.verdict == "broken" and earlier:
                    on_top = rewrite(code, {"": [*earlier, edit.change]}).outcomes[""]
                    outcome = on_top if on_top.verdict == "applies" else outcome
                earlier += [edit.change] if outcome.verdict == "applies" else []
                found[edit.group] = outcome
        return found | rewrite(code, groups, optional=optional).outcomes
