"""``fix --vllm``: gather what the fixers propose, and keep what a second scan bears out."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from vllm_compat._audit.result import Audit
from vllm_compat._audit.scan import Scan
from vllm_compat._fix import branching
from vllm_compat._fix.draft import EditedPlugin, Mend
from vllm_compat._fix.fixers import arguments, attributes, imports, overrides, parameters, strings
from vllm_compat._fix.job import Job, is_new_break
from vllm_compat._fix.settling import Scanned, Settlement, settle
from vllm_compat._upstream.release import Release

#: Where edits overlap, the earlier fixer's are made first, and the rest in the next round.
FIXERS = (imports, parameters, overrides, attributes, strings, arguments)


def proposals(job: Job) -> Iterator[Mend]:
    rewordings, fixers = [], {}
    for fixer in FIXERS:
        name = fixer.__name__.rpartition(".")[2]
        for proposal in fixer.propose(job):
            if isinstance(proposal, Mend):
                proposal.fixer = name
                yield proposal
            else:
                rewordings.append(proposal)
                statement = proposal.document.statement_of(proposal.node)
                fixers[proposal.document.file.path, statement.lineno] = name
    for mend in branching.mends_of(job, rewordings):
        mend.fixer = fixers[mend.place]
        yield mend


def upgrade(plugin: EditedPlugin, base: Release, release: Release) -> Settlement:
    def propose(scanned: Scanned) -> list[Mend]:
        job = Job(scanned.plugin, scanned.scan.survey, scanned.findings, base, release)
        return list(proposals(job))

    outcome = settle(Scanned(plugin, base, [release]), propose)
    for finding in outcome.scanned.findings:
        if finding.fails:
            outcome.left.append(finding)
    return outcome


def mark_fixable(scan: Scan, audit: Audit) -> None:
    """By what the fixers propose. Only `fix` spends the second scan that may yet refuse one."""
    plugin = EditedPlugin(scan.survey.plugin, Path(Path.cwd().anchor))
    for release in scan.releases:
        if any(is_new_break(finding, release) for finding in audit.findings):
            for mend in proposals(Job(plugin, scan.survey, audit.findings, scan.base, release)):
                for finding in mend.findings:
                    finding.fixable = True
