"""Running the rules on a case. What the base already had and what never runs is settled here."""

from __future__ import annotations

import pkgutil
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from vllm_compat._contacts.contact import Reach
from vllm_compat._contacts.feature_tests import tested_attributes
from vllm_compat._rules._case import RULES, Case, Rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.symbols import defines_attribute


def rule_names() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [module.name for module in modules if not module.name.startswith("_")]


@cache
def _load_rules() -> None:
    for name in rule_names():
        import_module(f"{__package__}.{name}")
    for rules in RULES.values():
        rules.sort(key=lambda rule: rule.__module__)


def judge(case: Case[Any]) -> list[Finding]:
    _load_rules()
    findings = []
    for rule in RULES[type(case.contact)]:
        found = list(rule(case))
        known = _causes_on_base(rule, case) if any(finding.cause for finding in found) else set()
        for finding in found:
            finding.rule = rule.__module__.rpartition(".")[2]
            finding.releases = [case.release.label]
            finding.on_base |= finding.cause in known
            _weigh_reach(finding, case.contact.reach)
            if finding.kind is FindingKind.CRASH and _is_feature_tested(finding, case):
                finding.kind = FindingKind.OFF
                finding.detail += f"; {Reach.SKIPPED}"
        findings += _one_for_each_change(found)
    return findings


def _causes_on_base(rule: Rule, case: Case[Any]) -> set[str]:
    before = case.before
    if before is None or not (before.reach.may_run or case.base is case.release):
        return set()
    on_base = replace(case, contact=before, scene=case.base_scene, is_background=True)
    return {finding.cause for finding in rule(on_base) if finding.cause}


def _weigh_reach(finding: Finding, reach: Reach) -> None:
    if reach is Reach.RUNS or finding.kind is None:
        return
    if reach is Reach.UNDECIDED:
        if finding.kind in (FindingKind.CRASH, FindingKind.NO_OP):
            finding.kind, finding.detail = FindingKind.UNKNOWN, f"{finding.detail}; {reach}"
    elif not (reach is Reach.SKIPPED and finding.kind is FindingKind.NO_OP):
        finding.kind = FindingKind.OFF


def _is_feature_tested(finding: Finding, case: Case[Any]) -> bool:
    """Whether it lies behind a ``hasattr`` on some object, which this release makes fail."""
    file = case.scene.survey.files.get(finding.place.file)
    for name, wanted in tested_attributes(file, finding.place.line) if file else ():
        is_old = case.base is case.release or finding.on_base
        passed = is_old or defines_attribute(case.base, name) is wanted
        if passed and defines_attribute(case.release, name) is not wanted:
            return True
    return False


def _one_for_each_change(findings: list[Finding]) -> list[Finding]:
    """Of several causes with one effect, keep the first that is new."""
    kept: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda f: (f.kind is FindingKind.OFF, f.on_base)):
        about = finding.change or (finding.detail if finding.verdict is Verdict.OK else None)
        kept.setdefault((finding.place, finding.target, finding.verdict, about), finding)
    return list(kept.values())
