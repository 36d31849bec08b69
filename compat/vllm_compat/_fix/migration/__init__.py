"""``scan --emit-pack``: a plugin's sites as the declarations of a pack."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from vllm_compat._audit.scan import Scan
from vllm_compat._contacts.contact import Contact, PatchContact, Reach, Site, StraySite
from vllm_compat._contacts.edits import AnchorContact, EditContact
from vllm_compat._contacts.evaluator.worlds import by_version, exact, in_vllm
from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.target import Target
from vllm_compat._fix import names
from vllm_compat._fix.migration import carrying, helpers
from vllm_compat._fix.migration.guards import ALWAYS, Guards, Ways, both
from vllm_compat._fix.migration.listing import Entry, pack_text
from vllm_compat._fix.migration.ranges import History, Premise
from vllm_compat._fix.migration.snippets import CannotCarry
from vllm_compat._fix.text import Document
from vllm_compat._fix.timeline import Timeline, renumbered
from vllm_compat._upstream.symbols import symbol


def migrated_pack(scan: Scan, args: argparse.Namespace) -> str:
    migration = _Migration(scan, History(Timeline(scan.base, args), scan.releases), args.emit_pack)
    entries, left = [], []
    for site in sorted(filter(_is_site, migration.scene.contacts), key=lambda site: site.place):
        try:
            entries.append(migration.entry(site))
        except CannotCarry as why:
            left.append((site, str(why)))
    left += migration.drop_rivals(entries)
    left += migration.drop_split_classes(entries, [site for site, _ in left])
    migration.set_ranges(entries)
    return pack_text(entries, sorted(left, key=lambda each: each[0].place))


def _is_site(contact: Contact) -> bool:
    if isinstance(contact, Site):
        return not contact.idiom.is_declared
    return isinstance(contact, AnchorContact) or getattr(contact, "is_loose", False)


class _Migration:
    def __init__(self, scan: Scan, history: History, path: Path) -> None:
        self.scene, self._history, self._folder = scan.scene(scan.base), history, path.parent
        base, others = scan.base, set(history.versions) - {scan.base.version}
        # The base's code under each release's number shows what the version guards allow.
        twins = [renumbered(base, version) for version in sorted(others)] if base.version else []
        self._survey = Survey(self.scene.survey.plugin, [base, *twins])
        self._indexes = {release.version: at for at, release in enumerate([base, *twins])}
        self._worlds = {(site.place, site.name): site.worlds for site in self._survey.sites}
        self._guards = Guards(self._survey)

    def entry(self, site: Contact) -> Entry:
        if isinstance(site, StraySite):
            raise CannotCarry("it is not vLLM's" if site.is_foreign else "its target is not known")
        if isinstance(site, EditContact):
            carried = carrying.carry_diff(self.scene, site, self._folder)
            return Entry(site, carried, ALWAYS, self._history.base, frozenset())
        file = self._survey.files[site.place.file]
        document = self._guards.document(file)
        statement = document.statement_at(site.place.line)
        worlds = self._worlds.get((site.place, site.name))
        allowed = self._allowed(self._survey.trace.visits[statement] if worlds is None else worlds)
        anchor = self._history.anchor(allowed)
        if anchor is None or site.reach in (Reach.SKIPPED, Reach.DIVERTED):
            raise CannotCarry("it does not run on the base")
        member = self._member(site)
        if isinstance(site, PatchContact):
            carried = carrying.carry_patch(self.scene, anchor, document, site, member)
        else:
            assert isinstance(site, AnchorContact)
            carried = carrying.carry_anchor(self.scene, site)
        index = self._indexes[anchor.version]
        world = exact(index) if anchor is self._history.base else by_version(index)
        ways = self._ways(site, member, world)
        if not ways:
            raise CannotCarry("its conditions are never met")
        if obstacles := sorted(guard.obstacle for way in ways for guard in way if guard.obstacle):
            raise CannotCarry(obstacles[0])
        return Entry(site, carried, ways, anchor, allowed, member)

    def _member(self, site: Contact) -> helpers.Member | None:
        if not isinstance(site, PatchContact) or site.via is None:
            return None
        return helpers.member_of(self.scene.survey, self._document(site.place), site)

    def _document(self, place: Place) -> Document:
        return self._guards.document(self._survey.files[place.file])

    def _ways(self, site: Contact, member: helpers.Member | None, world: int) -> Ways:
        """With the conditions under which a helper carries it out."""
        if member:
            return self._guards.ways_to(member.call, world)
        ways = self._guards.ways_to(site.place, world)
        if isinstance(site, PatchContact) and site.via:
            if applier := helpers.applier_of(self.scene.survey, site):
                ways = both(ways, self._guards.ways_into(applier, world))
            document, helper = self._document(site.place), self._document(site.via)
            for function, answer in helpers.conditions_of(document, helper, site.place.line):
                ways = both(ways, self._guards.answering(document, function, answer))
        return ways

    def drop_split_classes(
        self, entries: list[Entry], left: list[Contact]
    ) -> Iterator[tuple[Contact, str]]:
        """One call copies a whole class, so it can only be deleted for all its members."""
        stuck = {member.call: site for site in left if (member := self._member(site))}
        for entry in list(entries):
            if entry.member and entry.member.call in stuck:
                entries.remove(entry)
                why = f"it is applied together with {stuck[entry.member.call].place}"
                yield from ((site, why) for site in (entry.site, *entry.repeats))

    def _allowed(self, worlds: int) -> frozenset[Version]:
        found = (version for version, at in self._indexes.items() if worlds & by_version(at))
        return frozenset(filter(None, found))

    def drop_rivals(self, entries: list[Entry]) -> Iterator[tuple[Contact, str]]:
        """One declaration also rebinds the copies that other modules hold, and two would clash."""
        by_object: dict[object, list[Entry]] = defaultdict(list)
        for entry in [entry for entry in entries if isinstance(entry.site, PatchContact)]:
            target = entry.site.target
            homes = symbol(entry.anchor, target).homes if len(target.path) == 1 else ()
            earlier = by_object[homes or self.scene.attribute(target)]
            rival = next((other for other in earlier if other.may_run_with(entry)), None)
            if rival is None:
                earlier.append(entry)
            elif rival.carried.value == entry.carried.value and rival.runs_whenever(entry):
                entries.remove(entry)
                rival.repeats.append(entry.site)
            else:
                entries.remove(entry)
                yield entry.site, f"{rival.site.place} sets the same target"

    def set_ranges(self, entries: list[Entry]) -> None:
        """A file's sites belong together, so its range ends where that of any one does."""
        groups: dict[object, list[Entry]] = defaultdict(list)
        for entry in entries:
            groups[entry.site.place.file, entry.allowed].append(entry)
        for first, *rest in groups.values():
            premises = [each for entry in (first, *rest) for each in entry.carried.premises]
            if file := self._survey.files.get(first.site.place.file):
                premises += self._imports(file)
            versions = self._history.range_of(first.anchor, first.allowed, premises)
            for entry in (first, *rest):
                entry.versions = versions

    def _imports(self, start: PluginFile) -> Iterator[Premise]:
        """What the file cannot be imported without, also by way of the plugin's other files."""
        files = names.files_run_by(self._survey, start)
        found = {full for file in files for full in names.needs_of(self._survey, file)}
        for module, _, name in (full.rpartition(".") for full in sorted(found)):
            if in_vllm(module) and name != "*":
                yield Premise(Target(module, (name,)), "presence")
