"""Sites that a helper of the plugin's carries out: a registry, or a class of members to copy."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from vllm_compat._contacts.contact import PatchContact
from vllm_compat._contacts.evaluator.trace import Write
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.target import Target
from vllm_compat._fix import names
from vllm_compat._fix.text import Document
from vllm_compat._resolve.scopes import last_name


class Member(NamedTuple):
    """What a class of the plugin's holds, for a helper to copy onto vLLM's."""

    holder: Target
    #: The call that copies the whole class.
    call: Place
    #: The members that are no sites and must come along, such as saved originals.
    companions: tuple[str, ...]


def member_of(survey: Survey, document: Document, site: PatchContact) -> Member | None:
    statement = document.statement_at(site.place.line)
    holder = document.parents[statement]
    if not isinstance(holder, ast.ClassDef) or holder not in document.file.tree.body:
        return None
    is_as_written = all(part.node is statement for part in site.parts if part.node)
    if not names.binds(statement, site.target.name) or not is_as_written:
        return None
    lines, companions, calls = range(holder.lineno, (holder.end_lineno or 0) + 1), [], set[Place]()
    places = {each.place for each in survey.sites}
    for write in survey.trace.writes:
        is_inside = write.place.file == site.place.file and write.place.line in lines
        if is_inside and write.stack[0] == site.via:
            outside = [at for at in write.stack if at.file != write.stack[0].file]
            calls.update(outside[:1] or write.stack[1:2])
            if write.place not in places:
                companions += [name.rpartition(".")[2] for name, _ in write.targets]
    if len(calls) != 1:
        return None
    home = Target(document.file.module, (holder.name,))
    return Member(home, calls.pop(), tuple(dict.fromkeys(companions)))


def applier_of(survey: Survey, site: PatchContact) -> Place | None:
    """Where a registry applies the entry, if that happens later than the site itself runs."""
    writes: Iterator[Write] = (each for each in survey.trace.writes if each.place == site.place)
    for write in writes:
        if site.via and site.place not in write.stack:
            return [at for at in write.stack if at.file == site.via.file][-1]
    return None


def conditions_of(
    document: Document, helper: Document, line: int
) -> Iterator[tuple[ast.expr, bool]]:
    """The functions that the site hands its helper by name, and that the helper asks first.

    Each comes with the answer that lets the patch through.
    """
    statement = document.statement_at(line)
    calls = [
        node
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    given = {keyword.arg: keyword.value for call in calls[:1] for keyword in call.keywords}
    answers: dict[str, bool] = {}
    for node in names.statements(helper.file.tree):
        if isinstance(node, ast.If):
            leaves = isinstance(node.body[-1], ast.Return | ast.Continue)
            for call in ast.walk(node.test):
                if isinstance(call, ast.Call) and last_name(call) in given:
                    is_negated = isinstance(helper.parents[call], ast.UnaryOp)
                    answers[last_name(call)] = is_negated == leaves
    for name, answer in answers.items():
        if not isinstance(given[name], ast.Constant):
            yield given[name], answer
