"""Collect edits of upstream's text: ``str.replace`` on its source, diff files and declarations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vllm_compat._contacts.contact import Contact, ContactKind, Reach
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.sources import Diff, Edit, SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._errors import DeclarationError
from vllm_compat._resolve.diffs import read_diff
from vllm_compat._upstream.release import Release


@dataclass(frozen=True, kw_only=True)
class AnchorContact(Contact):
    """``text.replace(anchor, new)``, on a file of vLLM's or on what ``getsource`` gives."""

    kind = ContactKind.EDIT
    anchor: str
    new: str | None
    is_dedented: bool

    @property
    def identity(self) -> object:
        return super().identity, self.anchor


@dataclass(frozen=True, kw_only=True)
class EditContact(Contact):
    """An `edit` or a `diff` of a declared patch, or a diff file that lies in a plugin."""

    kind = ContactKind.EDIT
    change: SourceChange
    #: The changes of one group apply together, in order, and must not overlap another group's.
    group: str
    #: Nothing says that it is applied, or for which release it is.
    is_loose: bool = False
    #: It makes way for a group that it overlaps.
    is_optional: bool = False

    @property
    def identity(self) -> object:
        return self.change


def declared(change: SourceChange, group: str, place: Place) -> EditContact:
    target = change.target if isinstance(change, Edit) else Target("")
    return EditContact(place=place, name=str(change), target=target, change=change, group=group)


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    """The calls of ``replace``."""
    reached: dict[AnchorContact, int] = defaultdict(int)
    for edit, worlds in survey.trace.anchors.items():
        target = survey.worlds.module_or_symbol(release, edit.dotted, edit.is_file)
        contact = AnchorContact(
            place=edit.place,
            name=edit.dotted,
            target=target,
            anchor=edit.anchor,
            new=edit.new,
            is_dedented=edit.is_dedented,
        )
        reached[contact] |= worlds & survey.units[edit.unit]
    on_base = {c for c, worlds in reached.items() if survey.reach_in(worlds, base).may_run}
    # An edit that has started to run takes over from those of the same text that have stopped.
    taken_over = {
        (contact.place.file, contact.name)
        for contact, worlds in reached.items()
        if contact not in on_base and survey.reach_in(worlds, release).may_run
    }
    for contact, worlds in reached.items():
        reach = survey.reach_in(worlds, release)
        if reach is Reach.SKIPPED and (contact.place.file, contact.name) in taken_over:
            reach = Reach.DIVERTED
        yield replace(contact, reach=reach)


def collect_diffs(survey: Survey, release: Release) -> Iterator[Contact]:
    """What a scan finds declared, and the diff files that no declaration names."""
    named = set()
    for place, patch_id, change, unit, worlds in survey.trace.changes:
        reach = survey.reach_in(worlds & survey.units[unit], release)
        named.add(change.path.resolve() if isinstance(change, Diff) else None)
        if reach.may_run:
            yield replace(declared(change, patch_id, place), reach=reach)
    for path, change in survey.loose_diffs.items():
        if change.path.resolve() not in named and _changes_vllm(change):
            yield replace(declared(change, path, Place(path, 1)), is_loose=True)


def _changes_vllm(diff: Diff) -> bool:
    try:
        return bool(read_diff(diff).files)
    except DeclarationError:
        return False
