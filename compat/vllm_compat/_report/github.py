"""For a GitHub workflow: an annotation for each of the most urgent groups, and a job summary."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vllm_compat._audit.result import Audit
from vllm_compat._contacts.files import Place
from vllm_compat._report import escaping, markdown, text, wording
from vllm_compat._report.groups import Level, Section, sections
from vllm_compat._report.quoting import PluginLines, clipped
from vllm_compat._rules._finding import FindingKind

#: GitHub drops a step's further annotations of a level, and all of a summary that is too large.
MAX_ANNOTATIONS = 10
MAX_SUMMARY_BYTES = 1024 * 1024
_MAX_TITLE, _MAX_MESSAGE = 255, 4000


class Annotation(NamedTuple):
    level: Level
    place: Place
    title: str
    body: list[str]


def render(audit: Audit, detail: bool) -> str:
    found, plugin_lines = sections(audit), PluginLines(audit)
    lines, counts = [], Counter[Level]()
    for level, place, title, body in _annotations(audit, found, detail):
        counts[level] += 1
        if counts[level] <= MAX_ANNOTATIONS:
            command = escaping.annotation(
                level.replace("note", "notice"),
                clipped("\n".join(body), _MAX_MESSAGE),
                title=clipped(title, _MAX_TITLE),
                file=plugin_lines.path_in_repository(place),
                line=place.line,
            )
            lines.append(command)
        elif level == "error":  # The log has all that fails, also where there is no summary.
            lines += map(escaping.one_line, [title, *(f"  {line}" for line in body)])
    closing = wording.closing(audit, found)
    rest = sum(max(number - MAX_ANNOTATIONS, 0) for number in counts.values())
    if rest:
        closing.insert(0, f"{rest} more have no annotation; see the job summary.")
    return "\n".join(
        [*lines, escaping.one_line(" ".join([wording.heading(audit), *closing]).strip())]
    )


def _annotations(audit: Audit, found: list[Section], detail: bool) -> Iterator[Annotation]:
    for section in found:
        for group in section.groups:
            first = group.findings[0]
            if not first.accepted and first.kind is not FindingKind.OFF:
                body = list(text.body(group, diffs=detail))
                yield Annotation(group.level, first.place, group.headline, body)
    for note in audit.notes:
        level = wording.note_level(audit, note)
        yield Annotation(level, note.place, f"{note.kind}: {note.patch}", [note.detail])


def add_job_summary(audit: Audit) -> None:
    """Append the whole report to the step's summary, as far as that has room."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if not name:
        return
    path = Path(name)
    room = MAX_SUMMARY_BYTES - (path.stat().st_size if path.exists() else 0)
    report = f"\n{markdown.within(room, audit, detail=True)}\n".encode()
    if len(report) <= room:
        with path.open("ab") as summary:
            summary.write(report)
