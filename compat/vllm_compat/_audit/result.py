"""The outcome of `scan` or `check`, which is all that a report reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from vllm_compat._contacts.contact import Contact, ContactKind
from vllm_compat._contacts.files import Place, Plugin
from vllm_compat._rules._finding import Finding, FindingKind, Verdict, worst
from vllm_compat._upstream.release import Release

#: Patches come first, single uses last, and every other contact between them.
_BY_CONTACT: dict[ContactKind | None, int] = {
    ContactKind.PATCH: 0,
    ContactKind.CALL: 2,
    ContactKind.ATTRIBUTE: 2,
}
_GRADED = (FindingKind.CRASH, FindingKind.NO_OP, FindingKind.CHANGED, FindingKind.UNKNOWN)


@dataclass
class Row:
    """One patch site, or one target of a declared patch, across the releases."""

    place: Place
    target: str
    patch: str = ""
    #: By release label. A release that a declared patch is not for has no cell.
    cells: dict[str, list[Finding]] = field(default_factory=dict)
    contacts: dict[str, Contact] = field(default_factory=dict)
    #: How it relates to a body that changed: a copy, a replacement or a wrapper.
    style: str | None = None

    def verdict(self, label: str) -> Verdict:
        return worst(self.cells[label])


@dataclass(frozen=True)
class Note:
    """Something about a declared patch as a whole."""

    kind: str
    patch: str
    place: Place
    detail: str

    @property
    def needs_action(self) -> bool:
        return self.kind in ("deletable", "gap", "never-applies")


@dataclass
class Audit:
    command: Literal["check", "scan"]
    #: The plugin or the packs, as they were named.
    subject: str
    plugin: Plugin
    releases: list[Release]
    strict: bool
    #: A check has none: each patch has its own.
    base: Release | None = None
    #: Where the base was read from, unless it was given.
    base_reason: str = ""
    rows: list[Row] = field(default_factory=list)
    #: One for each thing to do, the most urgent first.
    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    #: For a check, each patch's id with its distribution.
    patches: dict[str, str] = field(default_factory=dict)
    covered: Counter[ContactKind] = field(default_factory=Counter)
    #: Entries of the baseline that were not found again.
    fixed: int = 0

    @property
    def labels(self) -> list[str]:
        return [release.label for release in self.releases]

    @property
    def fails(self) -> bool:
        if any(finding.fails for finding in self.findings):
            return True
        return self.strict and any(note.needs_action for note in self.notes)


def worth_listing(findings: list[Finding]) -> list[Finding]:
    """Of one contact's findings, those that a worse one does not make beside the point."""
    listed = [finding for finding in findings if finding.kind]
    new = [finding for finding in listed if finding.kind in _GRADED and not finding.on_base]
    gravest = worst(new)
    diff = next((finding.diff for finding in findings if finding.diff), None)
    kept = []
    for finding in listed:
        is_milder = finding in new and not finding.verdict.is_break and finding.verdict != gravest
        if is_milder or (finding.kind is FindingKind.STALE and gravest.is_break):
            continue
        if finding in new:
            finding.diff = finding.diff or diff
        kept.append(finding)
    return kept


def merged(findings: Iterable[Finding], labels: list[str]) -> list[Finding]:
    """The same problem on several releases is one finding. The most urgent come first."""
    found: dict[object, Finding] = {}
    for finding in _once_each(findings):
        where = finding.patch, finding.place, finding.target
        key = where, finding.kind, finding.label, finding.fingerprint, finding.on_base
        if finding.verdict.is_break and finding.change and not finding.on_base:
            key += (finding.change,)  # type: ignore[assignment]
        earlier = found.get(key)
        if earlier:
            both = {*earlier.releases, *finding.releases}
            finding.releases = [label for label in labels if label in both]
        found[key] = finding
    return sorted(found.values(), key=_urgency)


def _urgency(finding: Finding) -> tuple[int, int, int, Place]:
    kind = [*FindingKind, None].index(finding.kind)
    return kind, _BY_CONTACT.get(finding.through, 1), finding.order, finding.place


def _once_each(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Types and dotted names can show the same break of one line. The latter's finding stays."""
    speakers: dict[object, str] = {}
    for finding in sorted(findings, key=lambda finding: finding.rule.startswith("typed_")):
        if finding.change and finding.verdict.is_break and not finding.on_base:
            name = finding.change.symbol.rpartition(":")[2]  # One may know it by its new module.
            about = finding.patch, finding.place, name, *finding.releases
            is_said = speakers.setdefault(about, finding.rule) != finding.rule
            if is_said and finding.rule.startswith("typed_"):
                continue
        yield finding
