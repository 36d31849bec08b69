"""For a pull request or a job's summary."""

from __future__ import annotations

from vllm_compat._audit.result import Audit
from vllm_compat._report import escaping, wording
from vllm_compat._rules._finding import FindingKind

_IN_A_COMMENT = 15


def render(audit: Audit, detail: bool) -> str:
    blocks = [f"## vllm-compat {audit.command}", escaping.markdown(wording.heading(audit))]
    blocks.append(wording.summary(audit))
    blocks += [escaping.markdown_grid(*grid) for grid in wording.grids(audit)]
    for kind, findings in wording.sections(audit):
        shown = findings if detail else findings[:_IN_A_COMMENT]
        blocks.append(f"### {kind.value} ({len(findings)})")
        for finding in shown:
            texts = str(finding.place), wording.title(audit, finding), wording.explained(finding)
            blocks.append("- **{}** {}<br>{}".format(*map(escaping.markdown, texts)))
            if detail and finding.diff and kind is FindingKind.CHANGED:
                blocks.append(escaping.code_block(finding.diff, "diff"))
        if len(shown) < len(findings):
            blocks.append(f"And {len(findings) - len(shown)} more, which `--detail` lists.")
    notes = [escaping.markdown(f"{n.kind}: {n.patch}: {n.detail}") for n in audit.notes]
    blocks.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(filter(None, blocks))
