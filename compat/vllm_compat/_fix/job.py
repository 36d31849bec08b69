"""What a fixer is given."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from vllm_compat._contacts.contact import ContactKind, Site
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.target import Target
from vllm_compat._fix.draft import EditedPlugin
from vllm_compat._fix.text import Document
from vllm_compat._fix.version_tests import VersionTests
from vllm_compat._resolve.scopes import last_name
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.moves import certain_move
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import source, symbol


class Move(NamedTuple):
    """The outermost part of a name that is gone, and where it surely went."""

    old: Target
    new: Target
    #: Either name gives the same thing on the base, so no branch is needed.
    suits_base: bool


class Job:
    def __init__(
        self,
        plugin: EditedPlugin,
        survey: Survey,
        findings: list[Finding],
        base: Release,
        release: Release,
    ) -> None:
        self.plugin, self.survey, self.base, self.release = plugin, survey, base, release
        self.tests = VersionTests(survey, base, release)
        self.findings = []
        for finding in findings:
            if is_new_break(finding, release) and plugin.may_change(finding.place.file):
                self.findings.append(finding)

    def document(self, finding: Finding) -> Document:
        return self.plugin.document(finding.place.file)

    def move_of(self, target: Target, *, is_patched: bool = False) -> Move | None:
        """A patch on another module's copy of a name cannot follow it to its definition."""
        old = self._lost_part(target)
        new = certain_move(self.release, old, self.base) if old else None
        if old is None or new is None or self._gives_something_else(old, new):
            return None
        before = symbol(self.base, old)
        if is_patched and old == target and len(old.path) == 1 and new.module != old.module:
            is_copy = old not in before.homes
            if is_copy or symbol(self.base, new).is_defined:
                return None
        suits_base = symbol(self.base, new).exists is True
        return Move(old, new, suits_base and not (is_patched and old == target))

    def _gives_something_else(self, old: Target, new: Target) -> bool:
        """A function that has lost its last step was renamed for that, however alike the rest."""
        if old.name == new.name or symbol(self.base, new).is_defined:
            return False
        if not symbol(self.base, old).is_a("function"):
            return False
        words = set(re.findall(r"\w+", source(self.release, new, False) or ""))
        return not _last_steps(source(self.base, old, False) or "") <= {old.name, *words}

    def _lost_part(self, target: Target) -> Target | None:
        """A name is asked for before its module, as a module that is gone may have been split."""
        for length in range(min(len(target.path), 1), len(target.path) + 1):
            part = Target(target.module, target.path[:length])
            if symbol(self.release, part).exists is False:
                return part if symbol(self.base, part).origins else None
        return None

    def moves(self, *kinds: ContactKind) -> Iterator[tuple[Finding, Move]]:
        for finding in self.findings:
            if finding.verdict is Verdict.MISSING and finding.contact and finding.through in kinds:
                is_patched = isinstance(finding.contact, Site)
                if move := self.move_of(finding.contact.target, is_patched=is_patched):
                    yield finding, move

    def runs_on_target(self, document: Document, node: ast.stmt | ast.expr) -> bool:
        return self.survey.reach_of(document.file, node, self.release).may_run

    def runs_on_base(self, document: Document, node: ast.stmt | ast.expr) -> bool:
        return self.survey.reach_of(document.file, node, self.base).may_run


def _last_steps(function: str) -> set[str]:
    """The functions whose results it returns, at once or by way of a variable."""
    nodes = list(ast.walk(ast.parse(function)))
    results = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    variables = {result.id for result in results if isinstance(result, ast.Name)}
    assigned = {last_name(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}
    results += [value for name, value in assigned.items() if name in variables]
    return {last_name(result) for result in results if isinstance(result, ast.Call)} - {""}


def is_new_break(finding: Finding, release: Release) -> bool:
    is_break = finding.kind in (FindingKind.CRASH, FindingKind.NO_OP)
    is_open = not finding.on_base and not finding.accepted
    return is_break and is_open and finding.verdict.is_break and release.label in finding.releases
