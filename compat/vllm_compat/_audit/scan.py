"""A scan: trace the plugin once, then judge its contacts on each release."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from vllm_compat._audit.result import Audit, Row, merged, worth_listing
from vllm_compat._contacts import patches
from vllm_compat._contacts.contact import Contact, ContactKind, PatchContact, Site
from vllm_compat._contacts.files import Plugin
from vllm_compat._contacts.scene import Scene
from vllm_compat._contacts.survey import Survey
from vllm_compat._rules._case import Case
from vllm_compat._rules._engine import judge
from vllm_compat._rules._finding import Finding, FindingKind, Verdict, worst
from vllm_compat._rules.body import style_of
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol

#: Characters of vLLM that a scan keeps parsed.
SHELF_LIMIT = 45_000_000


class Scan:
    def __init__(self, plugin: Plugin, base: Release, releases: Sequence[Release]) -> None:
        self.base, self.releases = base, list(releases)
        self.survey = Survey(plugin, [base, *(r for r in releases if r is not base)])
        self._scenes: dict[Release, Scene] = {}

    def scene(self, release: Release) -> Scene:
        if release not in self._scenes:
            own = patches.collect(self.survey, release, self.base)
            self._scenes[release] = Scene(self.survey, release, self.base, own)
        return self._scenes[release]

    def audit(self, subject: str, *, strict: bool = False) -> Audit:
        """Its findings are not yet marked as failing: see `mark_failures`."""
        audit = Audit("scan", subject, self.survey.plugin, self.releases, strict, self.base)
        rows: dict[object, Row] = {}
        listed = []
        for release in self.releases:
            # In the order of their targets, so that each of upstream's files is parsed once.
            for contact in sorted(self.scene(release).contacts, key=lambda c: c.target):
                findings = self._judge(contact, release)
                listed += _listed(contact, findings, release.label)
                if isinstance(contact, Site):
                    new = Row(contact.place, contact.name)
                    self._fill(
                        rows.setdefault((new.place, new.target), new), contact, release, findings
                    )
        for place, message in dict.fromkeys(audit.plugin.gaps):
            step = "Fix it, or --exclude it."
            listed.append(
                Finding(Verdict.UNKNOWN, FindingKind.UNREAD, place, place.file, message, step)
            )
        order = {(site.place, site.name): at for at, site in enumerate(self.survey.sites)}
        audit.rows = sorted(rows.values(), key=lambda row: order[row.place, row.target])
        audit.findings = merged(listed, audit.labels)
        audit.covered = self._covered()
        return audit

    def _judge(self, contact: Contact, release: Release) -> list[Finding]:
        case = Case(contact, self.scene(release), self.scene(self._base_for(contact, release)))
        findings = []
        for finding in judge(case):
            # What cannot be decided on the base either is nothing that the upgrade brings.
            if not (finding.on_base and finding.verdict is Verdict.UNKNOWN):
                findings.append(_as_scanned(finding))
        return findings

    def _base_for(self, contact: Contact, release: Release) -> Release:
        """A patch that is off on the base was written for a later release, which had its target."""
        before = self.scene(self.base).twin(contact)
        if not isinstance(before, PatchContact) or before.reach.may_run or not release.version:
            return self.base
        if symbol(self.base, before.target).origins or not symbol(release, contact.target).is_gone:
            return self.base
        earlier = [r for r in self.releases if r.version and r.version < release.version]
        for other in sorted(earlier, key=lambda r: r.version or 0, reverse=True):
            twin = self.scene(other).twin(contact)
            if twin and twin.reach.may_run and symbol(other, twin.target).origins:
                return other if contact.reach.may_run and not before.is_shim else self.base
        return self.base

    def _fill(self, row: Row, site: Site, release: Release, findings: list[Finding]) -> None:
        row.contacts[release.label], row.cells[release.label] = site, findings
        before = self.scene(self.base).twin(site)
        if isinstance(before, PatchContact) and worst(findings) is Verdict.BODY:
            row.style = style_of(before, self.base)

    def _covered(self) -> Counter[ContactKind]:
        scenes = [self.scene(release) for release in self.releases]
        kinds = {contact.identity: contact.kind for scene in scenes for contact in scene.contacts}
        return Counter(kinds.values())


def _as_scanned(finding: Finding) -> Finding:
    """Where a plain assignment differs from a declared patch, which the runtime would refuse."""
    contact = finding.contact
    is_assigned = isinstance(contact, Site) and not contact.idiom.is_declared
    if finding.verdict is Verdict.COLLIDES and is_assigned:
        finding.verdict = Verdict.BODY
        if finding.kind is not FindingKind.OFF:
            finding.kind = FindingKind.CHANGED
    elif finding.on_base and finding.verdict is Verdict.SIGNATURE and isinstance(contact, Site):
        if finding.kind is FindingKind.CRASH:
            finding.kind = FindingKind.MISFIT
            finding.next_step = "Make the two fit, unless that call is never reached."
        if not (finding.change and finding.change.is_new):
            finding.verdict = Verdict.OK
    return finding


def _listed(contact: Contact, findings: list[Finding], label: str) -> list[Finding]:
    """A contact that the plugin turns off is listed once, with what would happen if it ran."""
    listed = worth_listing(findings)
    if contact.reach.may_run or any(finding.kind is FindingKind.NO_OP for finding in listed):
        return [f for f in listed if contact.reach.may_run or f.kind is FindingKind.NO_OP]
    verdict = worst(findings)
    if verdict is Verdict.NOT_VLLM or not (isinstance(contact, Site) or verdict.is_break):
        return []
    off = Finding(verdict, FindingKind.OFF, contact.place, contact.name, str(contact.reach))
    off.moved_to = next((finding.moved_to for finding in findings if finding.moved_to), None)
    return [replace(off, contact=contact, through=contact.kind, releases=[label])]


def mark_failures(audit: Audit) -> None:
    """Once comments and the baseline have marked what the project accepts."""
    for finding in audit.findings:
        finding.fails = not finding.accepted and _fails(finding, audit)


def _fails(finding: Finding, audit: Audit) -> bool:
    if (
        finding.kind in (FindingKind.CHANGED, FindingKind.UNKNOWN)
        or finding.verdict is Verdict.ADDS
    ):
        return audit.strict and finding.kind is not FindingKind.OFF
    if finding.kind not in (FindingKind.CRASH, FindingKind.NO_OP, FindingKind.MISFIT):
        return finding.kind is FindingKind.UNREAD
    is_base_scanned = audit.base is not None and audit.base.label in finding.releases
    return not finding.on_base or audit.strict or is_base_scanned
