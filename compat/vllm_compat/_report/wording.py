"""What the formats have in common: headings, titles, totals and the summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from vllm_compat._audit.ranges import spans
from vllm_compat._audit.result import Audit
from vllm_compat._contacts.contact import ImportContact
from vllm_compat._report.escaping import Rows
from vllm_compat._rules._finding import Finding, FindingKind, Verdict, worst


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def heading(audit: Audit) -> str:
    if audit.base is None:
        return ""
    sites, files = count(len(audit.rows), "site"), count(len(audit.plugin.files), "file")
    return f"{audit.subject}: {sites} in {files}, written for vLLM {audit.base.label}"


def sections(audit: Audit) -> Iterator[tuple[FindingKind, list[Finding]]]:
    unaccepted = [finding for finding in audit.findings if not finding.accepted]
    for kind, findings in groupby(unaccepted, key=lambda finding: finding.kind):
        if kind:
            yield kind, list(findings)


def title(audit: Audit, finding: Finding) -> str:
    where = spans(audit.labels, finding.releases)
    where = where and f" on {where}"
    if finding.patch:
        about = "" if finding.target == finding.patch else f": {finding.target}"
        return f"{finding.verdict}: {finding.patch}{where}{about}"
    return f"{finding.target}: {finding.label}{where}"


def explained(finding: Finding) -> str:
    return f"{finding.detail.rstrip('.')}. {finding.next_step}".strip()


def grids(audit: Audit) -> Iterator[tuple[str, list[str], Rows]]:
    """Each as its corner, its columns and its rows."""
    if audit.command == "scan":
        yield "vLLM", audit.labels, totals(audit)
        return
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


def totals(audit: Audit) -> dict[str, list[str]]:
    """A scan's sites by verdict, then what cuts across verdicts, for each release."""
    counts = Counter[tuple[str, str]]()
    for row in audit.rows:
        for label, findings in row.cells.items():
            is_silent = any(finding.kind is FindingKind.NO_OP for finding in findings)
            counts[row.verdict(label).value, label] += 1
            counts["(silent no-ops)", label] += is_silent
            counts["(turned off)", label] += not (row.contacts[label].reach.may_run or is_silent)
    files = set[tuple[str, str]]()
    for finding in audit.findings:
        if isinstance(finding.contact, ImportContact) and not finding.contact.is_lazy:
            files.update((label, finding.place.file) for label in finding.releases)
    counts.update(("files that fail to import", label) for label, _ in files)
    names = [verdict.value for verdict in reversed(Verdict)]
    names += ["(silent no-ops)", "(turned off)", "files that fail to import"]
    rows = {name: [counts[name, label] for label in audit.labels] for name in names}
    return {name: list(map(str, row)) for name, row in rows.items() if any(row) or name == "ok"}


def summary(audit: Audit) -> str:
    if audit.command == "check":
        verdicts = Counter(row.verdict(label) for row in audit.rows for label in row.cells)
        listed = ", ".join(
            f"{verdicts[verdict]} {verdict}" for verdict in Verdict if verdicts[verdict]
        )
        outcome = "Action needed." if audit.fails else "Nothing is broken."
        return f"{listed}. {outcome}" if listed else "No patch is for the releases given."
    lines = [", ".join(f"{len(findings)} {kind.key}" for kind, findings in sections(audit))]
    accepted = Counter(finding.accepted for finding in audit.findings if finding.accepted)
    lines += [f"{number} accepted by {how}" for how, number in sorted(accepted.items())]
    if audit.fixed:
        lines.append(f"{audit.fixed} in the baseline no longer found")
    if audit.plugin.excluded:
        lines.append(f"{count(audit.plugin.excluded, 'file')} left out")
    failing = sum(finding.fails for finding in audit.findings)
    outcome = f"Action needed on {failing}." if failing else "No action needed."
    return f"Findings: {'; '.join(filter(None, lines)) or 'none'}. {outcome}"
