"""How the findings are laid out: in sections by urgency, and within those by upstream's change."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple

from vllm_compat._audit.ranges import spans
from vllm_compat._audit.result import Audit
from vllm_compat._contacts.contact import ContactKind
from vllm_compat._report import quoting
from vllm_compat._report.quoting import PluginLines
from vllm_compat._rules._finding import Change, Finding, FindingKind, Verdict

Level = Literal["error", "warning", "note"]
FIXABLE = "[*]"
_REMARKS = (FindingKind.STALE, FindingKind.RIVAL, FindingKind.OFF)
#: The parts of a finding's detail that its group's title, or upstream's quoted line, says already.
_ABSENCE = re.compile(
    r"(^|[:;] )(\S+ has no '\w+'|there is no module [\w.]+|probably (moved|renamed) to [\w.:]+)"
    r"(?=$|; )"
)
_PARAMETERS = re.compile(r" \(upstream takes \(.*\)\)|^upstream takes \(.*\), so ")
_SYMBOL = re.compile(r"(?<=to )\w+[.:][\w.:]+$")


class Effect(NamedTuple):
    """Places with the same fault and the same source line. What would repeat is left empty."""

    reason: str
    #: Upstream's code that the reason ends in.
    code: str
    places: list[str]
    source: str
    next_step: str


@dataclass
class ChangeGroup:
    """The findings that one change of upstream's causes, or else those that say the same."""

    audit: Audit
    lines: PluginLines
    change: Change | None
    #: The most urgent first.
    findings: list[Finding]

    def of(self, findings: list[Finding]) -> ChangeGroup:
        return replace(self, findings=findings)

    @property
    def level(self) -> Level:
        first = self.findings[0]
        if first.fails:
            return "error"
        return "note" if first.accepted or first.on_base or first.kind in _REMARKS else "warning"

    @property
    def size(self) -> int:
        return len({finding.place for finding in self.findings})

    @property
    def releases(self) -> str:
        labels = {label for finding in self.findings for label in finding.releases}
        return spans(self.audit.labels, labels)

    @property
    def tag(self) -> str:
        """How the headline starts: "crash on 0.35.0", or in a check "missing: acme.fix on ..."."""
        first = self.findings[0]
        tag = first.kind.key if first.kind else ""
        if first.patch:
            patches = dict.fromkeys(finding.patch for finding in self.findings)
            tag = f"{first.verdict}: {', '.join(patches)}"
        return f"{tag} on {self.releases}" if self.releases else tag

    @property
    def title(self) -> str:
        first = self.findings[0]
        if self.change:
            return _worded(self.change, is_guess=bool(first.moved_to))
        is_about_one = len({finding.target for finding in self.findings}) == 1
        if is_about_one and first.target not in (first.patch, first.place.file):
            return f"`{first.target}`: {self._reason(first)}"
        return self._reason(first)

    @property
    def headline(self) -> str:
        places = f": {self.size} places" if self.size > 1 else ""
        return f"{self.tag}: {self.title}{places}"

    @property
    def upstream(self) -> list[str]:
        """Upstream's old and new line, marked as in a diff."""
        if self.change and not self._is_of_body:
            return quoting.old_and_new(self.change)
        change = self.findings[0].change
        return quoting.as_it_is(change.new) if change and change.new else []

    @property
    def diffs(self) -> list[str]:
        """In a scan, the diff of all of a class would bury the one line that breaks."""
        if self.audit.command == "scan" and not self._is_of_body:
            return []
        diffs = [f.diff for f in self.findings if f.diff and not _nearest_code(f)]
        return list(dict.fromkeys(diffs))

    @property
    def _is_of_body(self) -> bool:
        return self.findings[0].verdict is Verdict.BODY

    def effects(self) -> Iterator[Effect]:
        by_step: dict[str, dict[tuple[str, str], list[Finding]]] = defaultdict(dict)
        for finding in self.findings:
            reason = self._reason(finding) if self.change else ""
            alike = by_step[finding.next_step].setdefault((reason, _nearest_code(finding)), [])
            alike.append(finding)
        for step, by_reason in by_step.items():
            effects: list[Effect] = []
            for (reason, code), findings in by_reason.items():
                first, *others = self._by_source_line(findings)
                effects += [first._replace(reason=_sentence(reason, code), code=code), *others]
            yield from effects[:-1]
            yield effects[-1]._replace(next_step=step)

    def _by_source_line(self, findings: list[Finding]) -> Iterator[Effect]:
        releases = self.releases
        for source, alike in groupby(findings, key=lambda f: self.lines.source(f.place)):
            by_place = defaultdict(list)
            for finding in alike:
                by_place[finding.place].append(finding)
            places = [self._place(there, releases) for there in by_place.values()]
            yield Effect("", "", places, source, "")

    def _place(self, findings: list[Finding], releases: str) -> str:
        words = [self.lines.name(findings[0].place)]
        own = self.of(findings).releases
        if own != releases:
            words.append(f"(on {own})")
        if all(finding.fixable for finding in findings):
            words.append(FIXABLE)
        return " ".join(words)

    def _reason(self, finding: Finding) -> str:
        reason = finding.detail.rstrip(".")
        if finding.change and finding.change.new:
            reason = _PARAMETERS.sub("", reason)
        if self.change:
            member = self.change.symbol.rpartition(".")[2]
            reason = reason.removeprefix(f"{member}: ")
            reason = _ABSENCE.sub("", reason).lstrip("; ")
        if not reason and finding.through is ContactKind.PATCH:
            return "the patch cannot be applied"
        return reason


class Section(NamedTuple):
    #: As the page's filter names it.
    key: str
    heading: str
    groups: list[ChangeGroup]

    @property
    def fails(self) -> bool:
        return self.groups[0].findings[0].fails

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)


def sections(audit: Audit) -> list[Section]:
    """What fails comes first, and what the project has accepted last."""
    lines = PluginLines(audit)
    found: dict[tuple[str, str], dict[object, ChangeGroup]] = defaultdict(dict)
    for finding in sorted(audit.findings, key=_urgency):
        change = _cause_of(finding)
        key: object = finding.kind, finding.detail
        if change:
            key = change, finding.diff if finding.verdict is Verdict.BODY else None
        groups = found[_section_of(audit, finding)]
        groups.setdefault(key, ChangeGroup(audit, lines, change, [])).findings.append(finding)
    return [Section(*name, list(groups.values())) for name, groups in found.items()]


def _urgency(finding: Finding) -> tuple[bool, ...]:
    is_old = finding.on_base and finding.kind not in _REMARKS
    return bool(finding.accepted), not finding.fails, is_old == finding.fails


def _section_of(audit: Audit, finding: Finding) -> tuple[str, str]:
    if finding.accepted:
        return finding.accepted, f"Accepted by {finding.accepted}"
    if finding.on_base and audit.base and finding.kind not in _REMARKS:
        if finding.fails:
            return "fails-on-base", f"Broken on the base, {audit.base.label}"
        return "on-base", f"Already broken on {audit.base.label}"
    if finding.fails or finding.kind is None:
        return "fails", "Needs action"
    return finding.kind.key, finding.kind.value


def _cause_of(finding: Finding) -> Change | None:
    """Upstream's change does not explain a fault that was there before it."""
    if finding.change is None or finding.verdict is Verdict.MISSING:
        return finding.change
    return finding.change if finding.change.is_new and not finding.on_base else None


def _nearest_code(finding: Finding) -> str:
    """What an edit that does not apply has in place of a diff."""
    return finding.diff if finding.diff and finding.through is ContactKind.EDIT else ""


def _sentence(reason: str, code: str) -> str:
    if reason.partition(" ")[0].isalpha():  # A name keeps its spelling.
        reason = reason[0].upper() + reason[1:]
    return reason and reason + (":" if code else ".")


def _worded(change: Change, *, is_guess: bool) -> str:
    """Without the module, which the quoted lines show, and as a guess where it is one."""
    module, _, name = change.symbol.partition(":")
    what = _SYMBOL.sub(lambda new: f"`{new[0].removeprefix(f'{module}:')}`", change.what)
    if is_guess:
        what = re.sub(r"^(was )?(?=moved|renamed)", r"\g<0>probably ", what)
    is_shown = name and (change.old or change.new)
    return f"`{name if is_shown else change.symbol}` {what}"
