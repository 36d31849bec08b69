"""A check: judge each declared patch, and the code that it runs, on the releases that it is for."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vllm_compat._audit.plan import PatchPlan
from vllm_compat._audit.result import Audit, Note, Row, merged, worth_listing
from vllm_compat._audit.reviewed import Fetch, ReviewedCode
from vllm_compat._contacts import edits, patches
from vllm_compat._contacts.contact import Contact, DeclarationContact, Idiom, PatchContact
from vllm_compat._contacts.files import Plugin
from vllm_compat._contacts.pack import PackSurvey
from vllm_compat._contacts.scene import Scene
from vllm_compat._declare.patch import Patch, Variant
from vllm_compat._declare.sources import SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM
from vllm_compat._rules._case import Case, Review
from vllm_compat._rules._engine import judge
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._select.lock import Lock, read_lock
from vllm_compat._select.matrix import load_matrix
from vllm_compat._select.packs import Pack
from vllm_compat._upstream.release import Release

#: Characters of upstream that a check keeps parsed.
SHELF_LIMIT = 7_000_000
#: A call that merely looks like a patching helper's may well be a declaration too.
_NOT_ASSIGNED = (Idiom.WRAP, Idiom.REPLACE, Idiom.ADD, Idiom.HELPER)
#: What counts for an assignment in the pack's own code, which no lock has reviewed.
_OWN_BREAKS = (Verdict.MISSING, Verdict.SIGNATURE)


def lock_of(pack: Pack) -> Lock | None:
    path = pack.lock_path
    return read_lock(path) if path and path.exists() else None


def check(packs: Sequence[Pack], releases: list[Release], fetch: Fetch, *, strict: bool) -> Audit:
    audit = Audit("check", ", ".join(pack.name for pack in packs), Plugin(), releases, strict)
    reviewed = ReviewedCode(releases, fetch)
    for pack in packs:
        _PackCheck(pack, releases, reviewed).add_to(audit)
    listed = []
    for row in audit.rows:
        for findings in row.cells.values():
            listed += [replace(finding) for finding in worth_listing(findings)]
    audit.findings = merged(listed, audit.labels)
    for finding in audit.findings:
        finding.fails = finding.verdict.is_break or strict
    return audit


class _PackCheck:
    def __init__(self, pack: Pack, releases: list[Release], reviewed: ReviewedCode) -> None:
        lock, self._releases = lock_of(pack), releases
        self._plans = [PatchPlan(patch, lock, releases) for patch in pack.patches]
        self._bases: dict[tuple[Variant, Target, Release], tuple[Release, Review | None]] = {}
        for release in releases:
            for variant in (c for _, c in self._chosen(release) if isinstance(c, Variant)):
                for target in _targets(variant, release):
                    found = reviewed.base_of(lock, variant, target, release)
                    self._bases[variant, target, release] = found
        bases = [base for base, _ in self._bases.values()]
        self._survey = PackSurvey(pack, list(dict.fromkeys([*releases, *bases])))
        self._scenes: dict[tuple[Release, Release], Scene] = {}
        self._contacts: dict[tuple[Release, Release], dict[ast.AST | None, list[Contact]]] = {}
        self._of_units: dict[tuple[ast.AST, Release, Release], list[Finding]] = {}
        self._gaps = defaultdict(list)
        for gap in dict.fromkeys(self._survey.plugin.gaps):
            self._gaps[self._survey.unit_at(gap.place)].append(gap)

    def _chosen(self, release: Release) -> Iterator[tuple[Patch, Variant | SourceChange]]:
        for plan in self._plans:
            choice = plan.choices.get(release)
            for change in choice.chosen if choice and not choice.is_obsolete else ():
                yield plan.patch, change

    def add_to(self, audit: Audit) -> None:
        plugin, matrix = self._survey.plugin, load_matrix()
        audit.plugin.files += plugin.files
        audit.plugin.locations |= plugin.locations
        rows: dict[tuple[Patch, str], Row] = {}
        tracked = {VLLM: [release.vllm for release in matrix.releases], **matrix.companions}
        for plan in self._plans:
            patch, place = plan.patch, self._survey.place_of(plan.patch)
            audit.patches[patch.id] = patch.package
            for change in patch.changes:
                name = str(change.target if isinstance(change, Variant) else change)
                rows[patch, name] = Row(place, name, patch.id)
            audit.notes += [Note(kind, patch.id, place, text) for kind, text in plan.notes(tracked)]
        for release in self._releases:
            for plan in self._plans:
                for name, findings in self._cells(plan, release):
                    cell = rows[plan.patch, name].cells.setdefault(release.label, [])
                    cell += filter(None, (_as_checked(f, plan.patch) for f in findings))
        audit.rows += rows.values()
        kinds = {c.identity: c.kind for scene in self._scenes.values() for c in scene.contacts}
        audit.covered += Counter(kinds.values())

    def _cells(self, plan: PatchPlan, release: Release) -> Iterator[tuple[str, list[Finding]]]:
        patch, choice = plan.patch, plan.choices.get(release)
        if choice is None or not (choice.chosen or choice.is_obsolete or patch.required):
            return
        variants = [change for change in choice.chosen if isinstance(change, Variant)]
        base = release
        if variants and not choice.is_obsolete:
            base = self._bases[variants[0], variants[0].target, release][0]
        declaration = DeclarationContact(
            place=self._survey.place_of(patch),
            name=patch.id,
            target=Target(""),
            condition=patch.remove_when,
            package=patch.package,
            watched=tuple(patch.watched),
            is_unmet=patch.required and not (choice.chosen or choice.is_obsolete),
        )
        shared = self._judge(declaration, release, base)
        for change in choice.chosen or choice.candidates:
            findings = list(shared)
            if choice.chosen and not choice.is_obsolete:
                if isinstance(change, Variant):
                    findings += self._of_variant(patch, change, release)
                else:
                    findings += self._of_edit(patch, change, release)
            yield str(change.target if isinstance(change, Variant) else change), findings

    def _of_variant(self, patch: Patch, variant: Variant, release: Release) -> Iterator[Finding]:
        contact = self._survey.contact(patch, variant, release)
        base, review = self._bases[variant, variant.target, release]
        repaired = _targets(variant, release)[1:]
        for target in repaired:
            theirs = PatchContact(
                place=contact.place, name=str(target), target=target, idiom=Idiom.WRAP
            )
            for finding in self._judge(theirs, release, *self._bases[variant, target, release]):
                yield replace(finding, detail=f"it repairs {target}: {finding.detail}")
        if release.has_module(variant.target.root) is None:
            detail = (
                f"{variant.target.root} was not given, so the target was not checked (see --with)"
            )
            verdict, kind = (
                (Verdict.OK, None) if repaired else (Verdict.UNKNOWN, FindingKind.UNKNOWN)
            )
            yield Finding(
                verdict, kind, contact.place, contact.name, detail, releases=[release.label]
            )
        else:
            yield from self._judge(contact, release, base, review)
        found = [f for u in self._survey.units_of(variant) for f in self._of_unit(u, release, base)]
        yield from sorted(found, key=lambda finding: finding.place)

    def _of_edit(self, patch: Patch, change: SourceChange, release: Release) -> list[Finding]:
        """Its text is its review, so it has no base."""
        contact = edits.declared(change, patch.id, self._survey.place_of(patch))
        return self._judge(contact, release, release)

    def _of_unit(self, unit: ast.AST, release: Release, base: Release) -> list[Finding]:
        """What breaks in one function or module of the pack's own code."""
        if (unit, release, base) not in self._of_units:
            self._scene(release, base)
            findings: list[Finding] = []
            for contact in self._contacts[release, base].get(unit, ()):
                is_site = isinstance(contact, PatchContact)
                for finding in self._judge(contact, release, base):
                    is_old_misfit = finding.on_base and finding.verdict is Verdict.SIGNATURE
                    if is_site and is_old_misfit and self._is_only_imported(unit):
                        continue
                    if finding.kind and not (is_site and finding.verdict not in _OWN_BREAKS):
                        findings.append(finding)
            for place, message in self._gaps.get(unit, ()):
                is_fatal = isinstance(unit, ast.Module) and not unit.body
                verdict = Verdict.MISSING if is_fatal else Verdict.UNKNOWN
                gap = Finding(verdict, FindingKind.UNREAD, place, place.file, message)
                findings.append(replace(gap, releases=[release.label]))
            self._of_units[unit, release, base] = findings
        return self._of_units[unit, release, base]

    def _is_only_imported(self, unit: ast.AST) -> bool:
        """A module that declares no patch. What it has always assigned is for `scan` to judge."""
        homes = {plan.patch.module for plan in self._plans}
        return any(f.tree is unit and f.module not in homes for f in self._survey.plugin.files)

    def _judge(
        self, contact: Contact, release: Release, base: Release, review: Review | None = None
    ) -> list[Finding]:
        return judge(Case(contact, self._scene(release, base), self._scene(base, base), review))

    def _scene(self, release: Release, base: Release) -> Scene:
        if (release, base) not in self._scenes:
            declared = list(self._declared(release))
            # The pack's own code may assign to vLLM too, as any plugin's does.
            assigned = [
                contact
                for contact in patches.collect(self._survey, release, base)
                if isinstance(contact, PatchContact) and contact.idiom not in _NOT_ASSIGNED
            ]
            scene = self._scenes[release, base] = Scene(
                self._survey, release, base, [*declared, *assigned]
            )
            by_unit = self._contacts[release, base] = defaultdict(list)
            for contact in scene.contacts[len(declared) :]:
                by_unit[self._survey.unit_at(contact.place)].append(contact)
        return self._scenes[release, base]

    def _declared(self, release: Release) -> Iterator[Contact]:
        for patch, change in self._chosen(release):
            if isinstance(change, Variant):
                yield self._survey.contact(patch, change, release)
            else:
                edit = edits.declared(change, patch.id, self._survey.place_of(patch))
                yield replace(edit, is_optional=patch.optional)


def _targets(variant: Variant, release: Release) -> list[Target]:
    """Its own, and the function that it repairs if this release has that package."""
    if variant.repairs and release.holds(variant.repairs.root):
        return [variant.target, variant.repairs]
    return [variant.target]


def _as_checked(finding: Finding, patch: Patch) -> Finding | None:
    """A check gives verdicts on code that runs, and the runtime leaves no stale importers."""
    if finding.kind in (FindingKind.OFF, FindingKind.STALE, FindingKind.RIVAL):
        return None
    if finding.verdict is Verdict.ADDS:
        return None
    verdict = Verdict.UNKNOWN if finding.kind is FindingKind.UNKNOWN else finding.verdict
    return replace(finding, verdict=verdict, patch=patch.id)
