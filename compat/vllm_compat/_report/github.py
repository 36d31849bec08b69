"""As workflow annotations."""

from __future__ import annotations

import os

from vllm_compat._audit.result import Audit
from vllm_compat._contacts.files import Place
from vllm_compat._report import escaping, wording
from vllm_compat._rules._finding import FindingKind

_WARNINGS = (FindingKind.NO_OP, FindingKind.CHANGED, FindingKind.UNKNOWN, FindingKind.OBSOLETE)


def render(audit: Audit, detail: bool) -> str:
    lines = []
    for kind, findings in wording.sections(audit):
        for finding in findings if kind is not FindingKind.OFF else ():
            level = "error" if finding.fails else "warning" if kind in _WARNINGS else "notice"
            message = "\n".join(
                filter(None, [wording.explained(finding), finding.diff if detail else None])
            )
            lines.append(
                _annotation(audit, level, finding.place, wording.title(audit, finding), message)
            )
    for note in audit.notes:
        level = ("error" if audit.strict else "warning") if note.needs_action else "notice"
        lines.append(
            _annotation(audit, level, note.place, f"{note.kind}: {note.patch}", note.detail)
        )
    return "\n".join([*lines, wording.summary(audit)])


def _annotation(audit: Audit, level: str, place: Place, title: str, message: str) -> str:
    workspace = os.environ.get("GITHUB_WORKSPACE") or os.curdir
    file = os.path.relpath(audit.plugin.locations.get(place.file, place.file), workspace)
    file = place.file if file.startswith(os.pardir) else file
    return escaping.annotation(level, message, title=title, file=file, line=place.line)
