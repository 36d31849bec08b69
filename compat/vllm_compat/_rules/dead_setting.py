"""A subclass sets a class attribute that upstream read on the base, and no longer has."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.lineage import Lineage
from vllm_compat._contacts.subclasses import SubclassContact
from vllm_compat._resolve import foreign
from vllm_compat._resolve.scopes import last_name
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.members import outside_uses
from vllm_compat._upstream.symbols import symbol


@rule(SubclassContact)
def judge(case: Case[SubclassContact]) -> Iterator[Finding]:
    before, now = case.contact.descent
    own = now.ours[0]
    for name, line in _settings(own.node):
        definers = before.upstream_defining(name)
        if name not in own.members or not definers or now.upstream_defining(name):
            continue
        setting = definers[-1].target(name)
        if not symbol(case.release, setting).is_gone or not _is_read(before, name):
            continue
        if _is_read(now, name):
            continue
        why, successor, change = absence(case, setting)
        if _is_still_of_use(case, name, successor):
            continue
        yield case.finding(
            Verdict.MISSING,
            f"{why}; vLLM never reads the value that is set here",
            f"Set {successor} instead." if successor else "Find its successor, or delete it.",
            kind=FindingKind.NO_OP,
            place=Place(own.scope.file.path, line),
            target=setting.dotted,
            through=ContactKind.OVERRIDE,
            moved_to=successor,
            change=change,
        )


def _is_still_of_use(case: Case[SubclassContact], name: str, successor: str | None) -> bool:
    """Where the plugin reads it too, it is at fault only if a renamed setting is left unset."""
    if not case.scene.hierarchy.spells(name, r"""^[^#]*[."']{}"""):
        return False
    now, renamed = case.contact.descent.now, (successor or "").rpartition(".")[2]
    is_set = any(renamed in own.members or own.may_set(renamed) for own in now.ours)
    return is_set or renamed.strip("_") != name.strip("_")


def _settings(cls: ast.ClassDef | ast.Module) -> Iterator[tuple[str, int]]:
    for statement in cls.body:
        match statement:
            case ast.Assign([target]) | ast.AnnAssign(target):
                if not foreign.is_dunder(name := last_name(target)):
                    yield name, statement.lineno


def _is_read(lineage: Lineage, name: str) -> bool:
    return bool(lineage.upstream_users(name) or outside_uses(lineage.release, name))
