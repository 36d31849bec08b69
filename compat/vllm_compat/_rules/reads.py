"""A read of ``module.name`` or ``Class.name``, where the owner is there and the name is not."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.contact import ReadContact
from vllm_compat._contacts.files import Place
from vllm_compat._declare.target import Target
from vllm_compat._rules._absence import failed_use
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.symbols import is_lost


@rule(ReadContact)
def judge(case: Case[ReadContact]) -> Iterator[Finding]:
    target = case.target
    if not is_lost(case.release, target) or _is_imported(case.release, target):
        return
    place = _line_of_read(case)
    is_starred = f"from {target.module} import *" in case.scene.survey.files[place.file].text
    effect = f"reading it raises {'NameError' if is_starred else 'AttributeError'}"
    step = "Find its successor, or guard the use."
    yield failed_use(case, effect, verb="Use", otherwise=step, place=place, cause="missing")


def _line_of_read(case: Case[ReadContact]) -> Place:
    """The contact is where its statement starts, which may be many lines above."""
    place = case.contact.place
    file = case.scene.survey.files[place.file]
    for statement in file.statements_at(place.line)[-1:]:
        heads = [n for n in ast.iter_child_nodes(statement) if not isinstance(n, ast.stmt)]
        reads = [n for head in heads for n in ast.walk(head) if isinstance(n, ast.Attribute)]
        lines = [n.lineno for n in reads if n.attr == case.target.name and n.lineno >= place.line]
        return Place(place.file, min(lines, default=place.line))
    return place


@fact
def _is_imported(release: Release, target: Target) -> bool:
    """What a module itself imports is there, if only in a compiled module that the source lacks."""
    module = release.code.module(target.module)
    return bool(len(target.path) == 1 and module and module.scope and module.scope.get(target.name))
