"""The result of a check."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from vllm_compat._declare.patch import Patch
from vllm_compat._declare.target import Target
from vllm_compat._static.check.columns import Column
from vllm_compat._static.verdicts import Judgement


@dataclass(frozen=True)
class Finding:
    patch: Patch
    target: Target
    column: Column
    judgement: Judgement


@dataclass(frozen=True)
class Note:
    """Something about a patch as a whole."""

    kind: Literal["deletable", "gap", "uncovered", "assumed", "not-checked", "not-locked"]
    patch: Patch
    detail: str

    @property
    def needs_action(self) -> bool:
        return self.kind in ("deletable", "gap")


@dataclass
class Report:
    patches: list[Patch]
    columns: list[Column]
    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def fails(self, strict: bool) -> bool:
        return any(finding.judgement.verdict.fails(strict) for finding in self.findings) or (
            strict and any(note.needs_action for note in self.notes)
        )
