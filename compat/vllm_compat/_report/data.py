"""As JSON. Each command has its own keys, and none is ever taken away."""

from __future__ import annotations

from itertools import chain
from typing import Any

from vllm_compat._audit.result import Audit, Row
from vllm_compat._contacts.contact import ContactKind, Site
from vllm_compat._rules._finding import Finding, FindingKind


def as_json(audit: Audit) -> dict[str, Any]:
    own = _of_scan(audit) if audit.command == "scan" else _of_check(audit)
    return {**own, "covered": covered(audit)}


def covered(audit: Audit) -> dict[str, Any]:
    return {
        "files": len(audit.plugin.files),
        "files_left_out": audit.plugin.excluded,
        "contacts": {kind.value: audit.covered[kind] for kind in ContactKind},
    }


def _evidence(row: Row, label: str) -> dict[str, Any]:
    """All that a cell's findings say, the worst first."""
    findings = sorted(row.cells[label], key=lambda finding: -finding.verdict.rank)
    details = []
    for finding in findings:
        if finding.place != row.place:
            details.append(f"{finding.place} uses {finding.target}: {finding.detail}")
        elif finding.detail and not finding.related:
            details.append(finding.detail)
    return {
        "detail": "; ".join(dict.fromkeys(details)),
        "moved_to": next((finding.moved_to for finding in findings if finding.moved_to), None),
    }


def _gravest(row: Row, label: str) -> dict[str, Any]:
    """Where and why a cell has its verdict. One that is fine has only its declaration's place."""
    listed = [finding for finding in row.cells[label] if finding.kind]
    finding = max(listed, key=lambda finding: finding.verdict.rank, default=None)
    if finding:
        whole = _finding(finding)
        keys = "file", "line", "contact", "change", "next_step", "on_base"
        return {key: whole[key] for key in keys}
    return {
        "file": row.place.file,
        "line": row.place.line,
        "contact": ContactKind.PATCH.value,
        "change": None,
        "next_step": "",
        "on_base": False,
    }


def _of_check(audit: Audit) -> dict[str, Any]:
    dists = {release.label: release.dist for release in audit.releases}
    failing = {(f.patch, f.place, at) for f in audit.findings if f.fails for at in f.releases}
    cells = []
    for row in audit.rows:
        for label, findings in row.cells.items():
            cells.append(
                {
                    "patch": row.patch,
                    "target": row.target,
                    "vllm": label,
                    "package": dists[label],
                    "verdict": row.verdict(label).value,
                    **_evidence(row, label),
                    "diff": next((finding.diff for finding in findings if finding.diff), None),
                    **_gravest(row, label),
                    "fails": any(f.kind and (f.patch, f.place, label) in failing for f in findings),
                }
            )
    return {
        "releases": [
            {"label": release.label, "package": release.dist, "version": release.source.version}
            for release in audit.releases
        ],
        "findings": cells,
        "notes": [{"patch": n.patch, "kind": n.kind, "detail": n.detail} for n in audit.notes],
    }


def _of_scan(audit: Audit) -> dict[str, Any]:
    imports: dict[str, dict[str, list[str]]] = {label: {} for label in audit.labels}
    for finding in sorted(audit.findings, key=lambda finding: finding.place):
        for label in finding.releases if finding.through is ContactKind.IMPORT else ():
            names = imports[label].setdefault(finding.place.file, [])
            names[:] = sorted({*names, finding.target})
    return {
        "version": 1,
        "source": audit.subject,
        "base": audit.base and audit.base.label,
        "base_reason": audit.base_reason or None,
        "releases": audit.labels,
        "sites": [_site(row) for row in audit.rows],
        "broken_imports": imports,
        "findings": [_finding(finding) for finding in audit.findings],
        "warnings": [
            {"file": place.file, "line": place.line, "message": message}
            for place, message in dict.fromkeys(audit.plugin.gaps)
        ],
    }


def _related(findings: list[Finding], kind: FindingKind) -> list[str]:
    names = (name for finding in findings if finding.kind is kind for name in finding.related)
    return list(dict.fromkeys(names))


def _site(row: Row) -> dict[str, Any]:
    site = next(contact for contact in row.contacts.values() if isinstance(contact, Site))
    active, details = {}, {}
    for label, findings in row.cells.items():
        is_silent = any(finding.kind is FindingKind.NO_OP for finding in findings)
        active[label] = row.contacts[label].reach.may_run or is_silent
        details[label] = {
            **_evidence(row, label),
            "silent_no_op": is_silent,
            "stale_importers": _related(findings, FindingKind.STALE),
        }
    return {
        "file": row.place.file,
        "line": row.place.line,
        "target": row.target,
        "idiom": site.idiom.value,
        "verdicts": {label: row.verdict(label).value for label in row.cells},
        "active": active,
        "details": details,
        "style": row.style,
        "via": site.via and str(site.via),
        "keys": list(site.keys),
        "also_patched_at": _related(list(chain(*row.cells.values())), FindingKind.RIVAL),
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind and finding.kind.key,
        "contact": finding.through and finding.through.value,
        "rule": finding.rule or None,
        "file": finding.place.file,
        "line": finding.place.line,
        "target": finding.target,
        "verdict": finding.label,
        "releases": finding.releases,
        "change": finding.change.id if finding.change else f"{finding.target} {finding.label}",
        "detail": finding.detail,
        "next_step": finding.next_step,
        "moved_to": finding.moved_to,
        "diff": finding.diff,
        "on_base": finding.on_base,
        "fixable": finding.fixable,
        "accepted": finding.accepted or None,
        "fails": finding.fails,
    }
