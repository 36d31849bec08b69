"""A scan's report as text, Markdown, GitHub annotations and JSON."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from vllm_compat._scan.audit import Audit, Row
from vllm_compat._scan.findings import Finding, Kind
from vllm_compat._static import render
from vllm_compat._static.verdicts import Verdict

#: How many findings are shown unless all are asked for.
_ON_SCREEN = 6
_IN_A_COMMENT = 15


@dataclass
class Report:
    audit: Audit
    findings: list[Finding]
    #: The folder that the files' paths are relative to.
    root: Path
    strict: bool = False
    detail: bool = False
    #: Entries of the baseline that were not found again.
    fixed: int = 0

    @property
    def open(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.accepted]

    @property
    def failing(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.fails(self.strict)]

    @property
    def heading(self) -> str:
        audit = self.audit
        sites, files = _count(len(audit.rows), "site"), _count(len(audit.plugin.files), "file")
        return f"{audit.label}: {sites} in {files}, written for vLLM {audit.base.label}"

    def totals(self) -> dict[str, list[str]]:
        """Sites by verdict, then what cuts across verdicts, for each release."""
        audit, counts = self.audit, Counter[tuple[str, str]]()
        for row in audit.rows:
            for label, cell in row.cells.items():
                counts[cell.verdict.value, label] += 1
                counts["(silent no-ops)", label] += bool(cell.silent)
                counts["(turned off)", label] += bool(cell.off)
        for label, _ in {(b.release, b.place.file) for b in audit.imports if not b.lazy}:
            counts["files that fail to import", label] += 1
        names = [verdict.value for verdict in reversed(Verdict)]
        names += ["(silent no-ops)", "(turned off)", "files that fail to import"]
        rows = {name: [counts[name, label] for label in audit.releases] for name in names}
        return {name: list(map(str, row)) for name, row in rows.items() if any(row) or name == "ok"}

    def summary(self) -> str:
        kinds = Counter(finding.kind for finding in self.open)
        lines = [", ".join(f"{kinds[kind]} {kind.key}" for kind in Kind if kinds[kind])]
        accepted = Counter(finding.accepted for finding in self.findings if finding.accepted)
        lines += [f"{count} accepted by {how}" for how, count in sorted(accepted.items())]
        if self.fixed:
            lines.append(f"{self.fixed} in the baseline no longer found")
        if self.audit.plugin.excluded:
            lines.append(f"{_count(self.audit.plugin.excluded, 'file')} left out")
        listed = "; ".join(filter(None, lines)) or "none"
        failing = len(self.failing)
        outcome = f"Action needed on {failing}." if failing else "No action needed."
        return f"Findings: {listed}. {outcome}"

    def title(self, finding: Finding) -> str:
        where = render.spans(self.audit.releases, finding.releases)
        return f"{finding.target}: {finding.verdict}{where and f' on {where}'}"

    def sections(self) -> Iterator[tuple[Kind, list[Finding]]]:
        for kind, findings in groupby(self.open, key=lambda finding: finding.kind):
            yield kind, list(findings)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _shares(sizes: list[int]) -> list[int]:
    """Share a screen among the sections, so that many crashes do not hide that there are no-ops."""
    turns = [(turn // 2, index) for index, size in enumerate(sizes) for turn in range(size)]
    taken = Counter(index for _, index in sorted(turns)[:_ON_SCREEN])
    return [taken[index] for index in range(len(sizes))]


def as_text(report: Report) -> str:
    blocks, hidden = [render.plain(report.heading)], 0
    sections = list(report.sections())
    shares = _shares([len(found) for _, found in sections])
    for (kind, findings), share in zip(sections, shares, strict=True):
        shown = findings if report.detail else findings[:share]
        hidden += len(findings) - len(shown)
        lines = [f"{kind.value} ({len(findings)})"] if shown else []
        for finding in shown:
            lines.append(f"  {finding.place}  {report.title(finding)}")
            lines.append(f"      {_explained(finding)}")
            if report.detail and finding.diff and finding.kind is Kind.CHANGED:
                lines += (f"      {line}" for line in finding.diff.split("\n"))
        blocks.append("\n".join(render.plain(line).replace("\n", "\\n") for line in lines))
    if hidden:
        blocks.append(f"{hidden} more: --detail lists all, with diffs; --html FILE adds filters.")
    blocks += [render.grid("vLLM", report.audit.releases, report.totals()), report.summary()]
    return "\n\n".join(filter(None, blocks))


def _explained(finding: Finding) -> str:
    return f"{finding.detail.rstrip('.')}. {finding.next_step}".strip()


def as_markdown(report: Report) -> str:
    blocks = ["## vllm-compat scan", render.markdown(report.heading), report.summary()]
    blocks.append(render.markdown_grid("vLLM", report.audit.releases, report.totals()))
    for kind, findings in report.sections():
        shown = findings if report.detail else findings[:_IN_A_COMMENT]
        blocks.append(f"### {kind.value} ({len(findings)})")
        for finding in shown:
            texts = str(finding.place), report.title(finding), _explained(finding)
            blocks.append("- **{}** {}<br>{}".format(*map(render.markdown, texts)))
            if report.detail and finding.diff and kind is Kind.CHANGED:
                blocks.append(render.code_block(finding.diff, "diff"))
        if len(shown) < len(findings):
            blocks.append(f"And {len(findings) - len(shown)} more, which `--detail` lists.")
    return "\n\n".join(blocks)


def as_annotations(report: Report) -> str:
    workspace = os.environ.get("GITHUB_WORKSPACE") or os.curdir
    lines = []
    for finding in report.open:
        if finding.kind is Kind.OFF:
            continue
        level = "warning" if finding.kind in (Kind.NO_OP, Kind.CHANGED, Kind.UNKNOWN) else "notice"
        file = os.path.relpath(report.root / finding.place.file, workspace)
        lines.append(
            render.annotation(
                "error" if finding.fails(report.strict) else level,
                _explained(finding),
                title=report.title(finding),
                file=finding.place.file if file.startswith(os.pardir) else file,
                line=finding.place.line,
            )
        )
    return "\n".join([*lines, report.summary()])


def as_json(report: Report) -> dict[str, Any]:
    audit = report.audit
    imports: dict[str, dict[str, list[str]]] = {label: {} for label in audit.releases}
    for broken in sorted(audit.imports, key=lambda broken: broken.place):
        names = imports[broken.release].setdefault(broken.place.file, [])
        names[:] = sorted({*names, broken.dotted})
    return {
        "version": 1,
        "source": audit.label,
        "base": audit.base.label,
        "releases": audit.releases,
        "sites": [_site(row) for row in audit.rows],
        "broken_imports": imports,
        "findings": [_finding(finding, report.strict) for finding in report.findings],
        "warnings": [
            {"file": place.file, "line": place.line, "message": message}
            for place, message in dict.fromkeys(audit.plugin.gaps)
        ],
    }


def _site(row: Row) -> dict[str, Any]:
    site = row.site
    return {
        "file": site.place.file,
        "line": site.place.line,
        "target": site.target,
        "idiom": site.idiom,
        "verdicts": {label: cell.verdict.value for label, cell in row.cells.items()},
        "active": {label: not cell.off for label, cell in row.cells.items()},
        "details": {
            label: {
                "detail": cell.judgement.detail,
                "moved_to": cell.judgement.moved_to,
                "silent_no_op": bool(cell.silent),
                "stale_importers": cell.stale,
            }
            for label, cell in row.cells.items()
        },
        "style": row.style,
        "via": site.via and str(site.via),
        "keys": site.keys,
        "also_patched_at": [str(place) for place in row.rivals],
    }


def _finding(finding: Finding, strict: bool) -> dict[str, Any]:
    return {
        "kind": finding.kind.key,
        "file": finding.place.file,
        "line": finding.place.line,
        "target": finding.target,
        "verdict": finding.verdict,
        "releases": finding.releases,
        "detail": finding.detail,
        "next_step": finding.next_step,
        "moved_to": finding.moved_to,
        "diff": finding.diff,
        "accepted": finding.accepted or None,
        "fails": finding.fails(strict),
    }


FORMATS = {"text": as_text, "markdown": as_markdown, "github": as_annotations}
