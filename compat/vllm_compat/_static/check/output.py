"""A check's report as text, Markdown, GitHub annotations and JSON."""

from __future__ import annotations

import os
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from vllm_compat._declare.patch import Patch
from vllm_compat._static import render
from vllm_compat._static.check.findings import Finding, Report
from vllm_compat._static.verdicts import Verdict

_OUT_OF_RANGE = "-"


def as_json(report: Report) -> dict[str, Any]:
    return {
        "releases": [
            {"label": column.label, "package": column.dist, "version": column.source.version}
            for column in report.columns
        ],
        "findings": [
            {
                "patch": finding.patch.id,
                "target": str(finding.target),
                "vllm": finding.column.label,
                "package": finding.column.dist,
                "verdict": finding.judgement.verdict.value,
                "detail": finding.judgement.detail,
                "moved_to": finding.judgement.moved_to,
                "diff": finding.judgement.diff,
            }
            for finding in report.findings
        ],
        "notes": [
            {"patch": note.patch.id, "kind": note.kind, "detail": note.detail}
            for note in report.notes
        ],
    }


def _grids(report: Report) -> Iterator[tuple[str, list[str], render.Rows]]:
    """One for each distribution, with each patch's worst verdict on each release."""
    worst: dict[tuple[Patch, str], Verdict] = {}
    for finding in sorted(report.findings, key=lambda f: f.judgement.verdict.rank):
        worst[finding.patch, finding.column.label] = finding.judgement.verdict
    for dist, columns in groupby(report.columns, key=lambda column: column.dist):
        labels = [column.label for column in columns]
        rows = {
            patch.id: [str(worst.get((patch, label), _OUT_OF_RANGE)) for label in labels]
            for patch in report.patches
            if patch.package == dist or any((patch, label) in worst for label in labels)
        }
        if rows:
            yield dist, [label.removeprefix(f"{dist}==") for label in labels], rows


def _entries(report: Report) -> Iterator[tuple[Finding, str]]:
    """What is not ok, the worst first, with a title. Findings that say the same are joined."""
    alike: dict[object, list[Finding]] = {}
    for finding in sorted(report.findings, key=lambda f: -f.judgement.verdict.rank):
        judgement = finding.judgement
        if judgement.verdict is not Verdict.OK:
            diff = (judgement.diff or "").split("\n", 2)[-1]  # Its header names the release.
            gist = (finding.patch, finding.column.dist, replace(judgement, diff=diff))
            alike.setdefault(gist, []).append(finding)
    labels = [column.label for column in report.columns]
    for first, *others in alike.values():
        where = render.spans(labels, {f.column.label for f in (first, *others)})
        title = f"{first.judgement.verdict}: {first.patch.id} on {where}"
        if first.judgement.verdict is not Verdict.OBSOLETE:
            title += ": " + ", ".join(dict.fromkeys(str(f.target) for f in (first, *others)))
        yield first, title


def _summary(report: Report, strict: bool) -> str:
    counts = Counter(finding.judgement.verdict for finding in report.findings)
    listed = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    outcome = "Action needed." if report.fails(strict) else "Nothing is broken."
    if not counts:
        return "No patch is for the releases given."
    return f"{listed}. {outcome}"


def as_text(report: Report, strict: bool) -> str:
    blocks = [render.grid(*grid) for grid in _grids(report)]
    for finding, title in _entries(report):
        body = "\n".join(filter(None, (finding.judgement.detail, finding.judgement.diff)))
        blocks.append(render.plain(f"{title}\n{textwrap.indent(body, '    ')}"))
    notes = [f"{note.kind}: {note.patch.id}: {note.detail}" for note in report.notes]
    blocks += [render.plain("\n".join(notes)), _summary(report, strict)]
    return "\n\n".join(filter(None, blocks))


def as_markdown(report: Report, strict: bool) -> str:
    blocks = ["## vllm-compat check", _summary(report, strict)]
    blocks += [render.markdown_grid(*grid) for grid in _grids(report)]
    for finding, title in _entries(report):
        blocks.append(f"**{render.markdown(title)}**: {render.markdown(finding.judgement.detail)}")
        if finding.judgement.diff:
            blocks.append(render.code_block(finding.judgement.diff, "diff"))
    notes = [render.markdown(f"{n.kind}: {n.patch.id}: {n.detail}") for n in report.notes]
    blocks.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(filter(None, blocks))


def as_annotations(report: Report, strict: bool) -> str:
    lines = []
    for finding, title in _entries(report):
        judgement = finding.judgement
        message = "\n".join(filter(None, (judgement.detail, judgement.diff)))
        level = "error" if judgement.verdict.fails(strict) else "warning"
        lines.append(_annotation(finding.patch, level, title, message))
    for note in report.notes:
        level = ("error" if strict else "warning") if note.needs_action else "notice"
        lines.append(_annotation(note.patch, level, f"{note.kind}: {note.patch.id}", note.detail))
    return "\n".join([*lines, _summary(report, strict)])


def _annotation(patch: Patch, level: str, title: str, message: str) -> str:
    file = os.path.relpath(patch.file, os.environ.get("GITHUB_WORKSPACE") or os.curdir)
    if file.startswith(os.pardir):
        return render.annotation(level, message, title=title)
    return render.annotation(level, message, title=title, file=file, line=patch.line)


FORMATS = {"text": as_text, "markdown": as_markdown, "github": as_annotations}
