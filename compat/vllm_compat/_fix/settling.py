"""Make edits, scan the result, and take back those that it shows to be wrong."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from itertools import chain, product

from vllm_compat._audit.accepted import accept_comments
from vllm_compat._audit.scan import Scan, mark_failures
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.survey import Survey
from vllm_compat._fix.draft import EditedPlugin, Mend, Unusable
from vllm_compat._fix.names import files_run_by, statements
from vllm_compat._fix.text import TextEdit, overlap
from vllm_compat._rules._case import Case
from vllm_compat._rules._engine import judge
from vllm_compat._rules._finding import Finding, FindingKind
from vllm_compat._upstream.release import Release

#: One edit can uncover the need for another, as when a function moved and lost a parameter.
_MAX_ROUNDS = 5
#: File, release, verdict and name. No line, as edits move those.
_Fault = tuple[str, str, str, str]


class Scanned:
    """A plugin with its findings on some releases."""

    def __init__(self, plugin: EditedPlugin, base: Release, releases: Sequence[Release]) -> None:
        self.plugin = plugin
        self.scan = Scan(plugin.plugin(), base, releases)
        self.audit = self.scan.audit("")
        self.findings = self.audit.findings
        accept_comments(self.audit.plugin, self.findings)
        mark_failures(self.audit)

    def with_mends(self, mends: list[Mend]) -> Scanned:
        return Scanned(self.plugin.with_mends(mends), self.scan.base, self.scan.releases)

    def all_findings(self, changed: Container[str]) -> list[Finding]:
        """Also those of the changed files on the base, where the scan itself does not look."""
        found, scene = list(self.findings), self.scan.scene(self.scan.base)
        for contact in scene.contacts if self.scan.base not in self.scan.releases else ():
            if contact.place.file in changed:
                found += judge(Case(contact, scene, scene))
        return found


@dataclass
class Settlement:
    scanned: Scanned
    made: list[Mend] = field(default_factory=list)
    #: Each with the reason.
    dropped: dict[Mend, str] = field(default_factory=dict)
    #: What needs judgement, at its place in the edited files.
    left: list[Finding] = field(default_factory=list)
    notes: list[tuple[Place, str]] = field(default_factory=list)


Proposer = Callable[[Scanned], list[Mend]]


def settle(start: Scanned, propose: Proposer) -> Settlement:
    first, dropped = propose(start), dict[Mend, str]()
    #: Files in which only the first round's edits are made, as a later one went wrong.
    closed: set[str] = set()
    while True:
        made: list[Mend] = []
        current, mends = start, [mend for mend in first if mend not in dropped]
        try:
            for _ in range(_MAX_ROUNDS):
                mends = _compatible(mends)
                if not mends:
                    break
                made += mends
                current = current.with_mends(mends)
                refused = {_key(mend) for mend in dropped}
                mends = [m for m in propose(current) if _key(m) not in refused]
                mends = [mend for mend in mends if mend.place.file not in closed]
            blamed = _blamed(start, current, made)
        except Unusable as error:
            own = [mend for mend in mends if mend.place.file == error.path]
            blamed = dict.fromkeys(_unusable(current.plugin, own) or own, str(error))
        if not blamed:
            return Settlement(current, made, dropped)
        closed |= {mend.place.file for mend in blamed if mend not in first}
        dropped |= blamed


def _unusable(plugin: EditedPlugin, mends: list[Mend]) -> list[Mend]:
    """Those that cannot be made even alone."""
    found = []
    for mend in mends:
        try:
            plugin.with_mends([mend])
        except Unusable:
            found.append(mend)
    return found


def _key(mend: Mend) -> tuple[str, str]:
    return mend.place.file, mend.what


def _compatible(mends: list[Mend]) -> list[Mend]:
    kept = []
    edits: dict[str, list[TextEdit]] = defaultdict(list)
    for mend in mends:
        if not overlap([*edits[mend.place.file], *mend.edits]):
            edits[mend.place.file] += mend.edits
            kept.append(mend)
    return kept


def _faults(finding: Finding) -> list[_Fault]:
    """A changed body is no fault, only a reason to review."""
    is_fault = finding.verdict.is_break or finding.kind in (FindingKind.MISFIT, FindingKind.UNREAD)
    if not is_fault or finding.kind is FindingKind.OFF:
        return []
    verdict = "signature" if finding.kind is FindingKind.MISFIT else finding.verdict.value
    return [(finding.place.file, label, verdict, finding.target) for label in finding.releases]


def _blamed(start: Scanned, end: Scanned, made: list[Mend]) -> dict[Mend, str]:
    """The edits that added a fault, or else those that cured none of theirs."""
    blamed: dict[Mend, str] = {}
    old, new = (each.all_findings(end.plugin.changes) for each in (start, end))
    new = [finding for finding in new if _faults(finding) and not _was_idle(start, end, finding)]
    before, after = (Counter(chain(*map(_faults, findings))) for findings in (old, new))
    added = after - before
    for finding in new:
        for _, label, _, _ in (fault for fault in _faults(finding) if fault in added):
            why = f"on {label}, {finding.place.file} would then have this: {finding.detail}"
            blamed |= dict.fromkeys(
                _suspects(finding, made, end.scan.survey), f"{why} ({finding.target})"
            )
    if blamed:
        return blamed
    for mend in made:
        own = [fault for f in mend.findings for fault in _faults(f) if fault in before]
        if own and all(after[fault] >= before[fault] for fault in own):
            blamed[mend] = "the finding would still be there"
    return blamed


def _was_idle(start: Scanned, end: Scanned, finding: Finding) -> bool:
    """A file or function that has lost its last user looks to a scan as if vLLM called it."""
    old, path = start.scan.survey, finding.place.file
    if path not in old.files:
        return False
    tree, name = old.files[path].tree, getattr(end.scan.survey.unit_at(finding.place), "name", None)
    functions: list[ast.AST] = [
        node for node in statements(tree) if getattr(node, "name", "") == name
    ]
    releases = [each for each in old.worlds.releases if each.label in finding.releases]
    units = product(functions or [tree], releases)
    return not any(old.reach_in(old.units[unit], release).may_run for unit, release in units)


def _suspects(finding: Finding, made: list[Mend], survey: Survey) -> list[Mend]:
    """Those that name what the finding is about, in its file or the nearest that it imports."""
    about = set(finding.target.split(".")[-2:]) - {"__init__"}
    named = []
    for mend in made:
        targets = " ".join(each.target for each in mend.findings)
        if about & set(re.findall(r"(\w+)(?![\w.:])", f"{mend.what} {targets}")):
            named.append(mend)
    own = survey.files.get(finding.place.file)
    for file in files_run_by(survey, own) if own else ():
        if found := [mend for mend in named if mend.place.file == file.path]:
            return found
    return named or [mend for mend in made if mend.place.file == finding.place.file] or made
