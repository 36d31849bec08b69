"""What stands above and below the findings, in every format: heading, tables and summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from vllm_compat._audit.result import Audit, Note
from vllm_compat._contacts.contact import ContactKind
from vllm_compat._report.escaping import Rows
from vllm_compat._report.groups import FIXABLE, Level, Section
from vllm_compat._rules._finding import Finding, Verdict, worst

#: A table as its corner, its columns and its rows.
Grid = tuple[str, list[str], Rows]
_NOUNS = {
    ContactKind.PATCH: ("patch", "patches"),
    ContactKind.ABSTRACT: ("subclass", "subclasses"),
    ContactKind.COPY: ("copy", "copies"),
}


def count(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or f'{one}s'}"


def heading(audit: Audit) -> str:
    if audit.base is None:
        return ""
    base = audit.base_reason or f"The base is vLLM {audit.base.label}."
    return f"Scanned {audit.subject} against vLLM {', '.join(audit.labels)}. {base}"


def coverage(audit: Audit) -> str:
    kinds = []
    for kind in ContactKind:
        if audit.covered[kind]:
            kinds.append(count(audit.covered[kind], *_NOUNS.get(kind, [kind.value])))
    contacts = ", ".join(kinds) or "no contact with vLLM"
    sentence = f"Covered {count(len(audit.plugin.files), 'file')}: {contacts}."
    if audit.plugin.excluded:
        sentence += f" Left out {count(audit.plugin.excluded, 'file')}, as tests or by --exclude."
    return sentence


def grids(audit: Audit, sections: list[Section]) -> list[Grid]:
    if audit.command == "check":
        return list(_verdicts(audit))
    rows = {section.heading: _places_by_release(audit, section) for section in sections}
    return [("Places, on vLLM", audit.labels, rows)] if rows else []


def _places_by_release(audit: Audit, section: Section) -> list[str]:
    counts = Counter[str]()
    for group in section.groups:
        pairs = {(at, f.place) for f in group.findings for at in f.releases or audit.labels}
        counts.update(label for label, _ in pairs)
    return [str(counts[label]) for label in audit.labels]


def _verdicts(audit: Audit) -> Iterator[Grid]:
    """For each distribution, each patch's worst verdict on each release."""
    cells: dict[tuple[str, str], list[Finding]] = {}
    for row in audit.rows:
        for label, findings in row.cells.items():
            cells.setdefault((row.patch, label), []).extend(findings)
    for dist, releases in groupby(audit.releases, key=lambda release: release.dist):
        labels, rows = [release.label for release in releases], {}
        for patch, package in audit.patches.items():
            line = [str(worst(cells[patch, at])) if (patch, at) in cells else "-" for at in labels]
            if package == dist or set(line) != {"-"}:
                rows[patch] = line
        if rows:
            yield dist, [label.removeprefix(f"{dist}==") for label in labels], rows


def note_text(note: Note) -> str:
    return f"{note.kind}: {note.patch}: {note.detail}"


def note_level(audit: Audit, note: Note) -> Level:
    if not note.needs_action:
        return "note"
    return "error" if audit.strict else "warning"


def closing(audit: Audit, sections: list[Section]) -> list[str]:
    """What was covered, what can be done, and last the outcome."""
    lines = [coverage(audit)]
    if audit.fixed:
        lines.append(f"{audit.fixed} in the baseline no longer found: --write-baseline drops them.")
    fixable = {f.place for f in audit.findings if f.fixable and not f.accepted}
    if fixable:
        lines.append(f"{FIXABLE} `vllm-compat fix` can mend {count(len(fixable), 'place')}.")
    return [*lines, _outcome_of_check(audit) if audit.base is None else _outcome(sections)]


def _outcome(sections: list[Section]) -> str:
    groups = [group for section in sections if section.fails for group in section.groups]
    if not groups:
        return "No action needed."
    places = count(sum(group.size for group in groups), "place")
    return f"Action needed on {places}, with {count(len(groups), 'cause')}."


def _outcome_of_check(audit: Audit) -> str:
    verdicts = Counter(row.verdict(label) for row in audit.rows for label in row.cells)
    listed = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in Verdict if verdicts[verdict])
    outcome = "Action needed." if audit.fails else "Nothing is broken."
    return f"{listed}. {outcome}" if listed else "No patch is for the releases given."
