"""For a terminal."""

from __future__ import annotations

from vllm_compat._audit.result import Audit
from vllm_compat._report import escaping, wording
from vllm_compat._rules._finding import FindingKind

_ON_SCREEN = 3


def render(audit: Audit, detail: bool) -> str:
    blocks = [escaping.plain(wording.heading(audit))]
    blocks += [escaping.grid(*grid) for grid in wording.grids(audit)]
    hidden = 0
    for kind, findings in wording.sections(audit):
        shown = findings if detail else findings[:_ON_SCREEN]
        hidden += len(findings) - len(shown)
        lines = [f"{kind.value} ({len(findings)})"]
        for finding in shown:
            lines.append(f"  {finding.place}  {wording.title(audit, finding)}")
            lines.append(f"      {wording.explained(finding)}")
            if detail and finding.diff and kind is FindingKind.CHANGED:
                lines += (f"      {line}" for line in finding.diff.split("\n"))
        blocks.append("\n".join(escaping.plain(line).replace("\n", "\\n") for line in lines))
    if hidden:
        blocks.append(f"{hidden} more: --detail lists all, with diffs; --html FILE adds filters.")
    blocks.append(
        escaping.plain("\n".join(f"{n.kind}: {n.patch}: {n.detail}" for n in audit.notes))
    )
    return "\n\n".join(filter(None, [*blocks, wording.summary(audit)]))
