"""``fix --vllm``: gather what the fixers propose, and keep what a second scan bears out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import msgspec

from vllm_compat._audit.result import Audit
from vllm_compat._audit.scan import Scan
from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.typed.outline import digest
from vllm_compat._fix import branching
from vllm_compat._fix.draft import EditedPlugin, Mend
from vllm_compat._fix.fixers import arguments, attributes, imports, overrides, parameters, strings
from vllm_compat._fix.job import Job, is_new_break
from vllm_compat._fix.settling import Scanned, Settlement, settle
from vllm_compat._rules._finding import Finding
from vllm_compat._upstream.answers import Answers, source_digest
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
    for release in scan.releases:
        by_file = defaultdict(list)
        for finding in audit.findings:
            if is_new_break(finding, release) and finding.place.file in scan.survey.files:
                by_file[scan.survey.files[finding.place.file]].append(finding)
        if by_file:
            _mark(scan, release, by_file)


def _mark(scan: Scan, release: Release, by_file: Mapping[PluginFile, list[Finding]]) -> None:
    """The fixers are not asked again about a file whose text and findings are as they were."""
    memory = Answers(f"{source_digest('_contacts', '_fix')} {scan.base.key} {release.key}")
    asked: dict[str, list[Finding]] = {}
    for file, findings in by_file.items():
        question = digest(file.path, *file.lines, *(f"{f.place} {f.detail}" for f in findings))
        if (known := memory.get(question)) is None:
            asked[question] = findings
            continue
        for finding, is_fixable in zip(findings, msgspec.json.decode(known), strict=True):
            finding.fixable |= is_fixable
    if not asked:
        return
    plugin = EditedPlugin(scan.survey.plugin, Path(Path.cwd().anchor))
    job = Job(plugin, scan.survey, list(chain(*asked.values())), scan.base, release)
    mended = {id(finding) for mend in proposals(job) for finding in mend.findings}
    for question, findings in asked.items():
        memory.put(question, [id(finding) in mended for finding in findings])
        for finding in findings:
            finding.fixable |= id(finding) in mended
    memory.save()
