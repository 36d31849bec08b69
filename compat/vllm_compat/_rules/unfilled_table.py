"""A subclass fills one of upstream's tables, and not the new one that upstream fills beside it."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.subclasses import SubclassContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._rules._subclassing import own_matches
from vllm_compat._upstream.state import FILL, tables_of


@rule(SubclassContact)
def judge(case: Case[SubclassContact]) -> Iterator[Finding]:
    if case.contact.descent.is_unchanged:
        return
    for place, match in own_matches(case, case.contact.descent.now.ours[0], FILL):
        for table, filler in _companions(case, match[1]):
            if reader := _reader(case, table.name):
                yield _worded(case, place, match[1], table, filler, reader)


def _companions(case: Case[SubclassContact], name: str) -> Iterator[tuple[Target, str]]:
    """The new tables that get an entry just where this one does, each with such a method."""
    before, now = case.contact.descent
    for layer in now.theirs if before.upstream_users(name) else ():
        fills = tables_of(case.release, layer.home).filled_together if layer.users(name) else ()
        method, beside = next((each for each in fills if name in each[1]), ("", frozenset()))
        for other in sorted(beside):
            if before.upstream_users(other) or case.scene.hierarchy.files_with(other):
                continue
            if all((name in tables) == (other in tables) for _, tables in fills):
                yield layer.target(other), method


def _reader(case: Case[SubclassContact], name: str) -> Target | None:
    """An inherited method that looks an entry up, in this class or in one that derives from it."""
    for heir in case.scene.hierarchy.heirs(case.contact.descent.now.cls):
        for layer in (layer for layer in heir.theirs if layer.users(name)):
            for method in tables_of(case.release, layer.home).readers.get(name, ()):
                if heir.runs(layer.target(method), case.scene.patches_out):
                    return layer.target(method)
    return None


def _worded(
    case: Case[SubclassContact], place: Place, old: str, new: Target, filler: str, reader: Target
) -> Finding:
    return case.finding(
        Verdict.MISSING,
        f"upstream now fills {new.name} wherever it fills {old}, and the inherited {reader.name} "
        "looks up the entry that is left out here",
        f"Fill self.{new.name} as upstream's {filler} does.",
        place=place,
        target=new.dotted,
        through=ContactKind.COPY,
        change=case.change(new, "is new"),
    )
