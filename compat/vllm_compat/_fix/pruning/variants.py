"""In a pack: variants for older releases only, and patches that no later one needs."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from dataclasses import dataclass, field

from vllm_compat._contacts.evaluator.expressions import evaluate
from vllm_compat._contacts.evaluator.values import text_of
from vllm_compat._contacts.files import Place
from vllm_compat._declare.versions import VLLM, Range, canonical
from vllm_compat._errors import DeclarationError
from vllm_compat._fix import names
from vllm_compat._fix.pruning.foresight import Foresight
from vllm_compat._fix.text import Document
from vllm_compat._resolve.scopes import DefNode, dotted, last_name
from vllm_compat._upstream.symbols import ConditionFacts

_CHANGES = {"wrap", "replace", "add", "replace_kernel", "edit", "diff"}


@dataclass
class Spent:
    """What can go from one file."""

    statements: set[ast.stmt] = field(default_factory=set)
    #: Those of functions that stay.
    decorators: set[ast.expr] = field(default_factory=set)
    said: list[tuple[int, str]] = field(default_factory=list)
    notes: list[tuple[Place, str]] = field(default_factory=list)


def spent_in(document: Document, foresight: Foresight) -> Spent:
    spent, going = Spent(), set[ast.expr]()
    for node in document.file.tree.body if "vllm_compat" in document.text else ():
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(called) as call):
                if names.meanings(foresight.survey, document, called) == {"vllm_compat.Patch"}:
                    going |= _Declaration(document, foresight, node, name, call).spent(spent)
    by_statement = defaultdict(list)
    for use in going:
        by_statement[document.statement_of(use)].append(use)
    for node, uses in by_statement.items():
        is_kept = isinstance(node, DefNode) and (
            len(uses) < len(node.decorator_list) or _is_used(document, foresight, node.name)
        )
        if is_kept:
            spent.decorators.update(uses)
        else:
            spent.statements.add(node)
    return spent


def _is_used(document: Document, foresight: Foresight, name: str) -> bool:
    is_used_here = name != "_" and name in names.words_in(document.file.tree)
    return is_used_here or _is_used_elsewhere(document, foresight, name)


def _is_used_elsewhere(document: Document, foresight: Foresight, name: str) -> bool:
    own = re.escape(document.file.module.rpartition(".")[2])
    pattern = re.compile(rf"\b{own}(?:[.:]| import (?:\([^)]*|.*)\b){name}\b")
    others = (file for file in foresight.survey.plugin.files if file is not document.file)
    return any(pattern.search(file.text) for file in others)


@dataclass
class _Declaration:
    document: Document
    foresight: Foresight
    statement: ast.stmt
    name: str
    call: ast.Call

    def spent(self, spent: Spent) -> set[ast.expr]:
        """The calls and decorators that can go."""
        uses, is_used_otherwise = self._uses()
        changes = [use for use in uses if last_name(use) in _CHANGES]
        old = [use for use in changes if isinstance(use, ast.Call) and self._is_out_of_range(use)]
        is_obsolete, line = self._is_obsolete(), self.statement.lineno
        patch = self._text(next(iter(self.call.args), None)) or self.name
        if not is_obsolete and (not old or len(old) < len(changes)):
            spent.said += [(use.lineno, f"removes a variant of {patch}") for use in old]
            return set(old)
        why = "its removal condition holds" if is_obsolete else "all its ranges are older"
        if not is_obsolete and any(keyword.arg == "required" for keyword in self.call.keywords):
            what = f"the required patch {patch} fails, as {why}: give it a variant, or delete it"
        elif is_used_otherwise or _is_used_elsewhere(self.document, self.foresight, self.name):
            what = f"the patch {patch} stays, though {why}: other code uses `{self.name}`"
        else:
            spent.statements.add(self.statement)
            spent.said.append((line, f"removes the patch {patch}, as {why}"))
            return set(uses)
        spent.notes.append((Place(self.document.file.path, line), what))
        return set()

    def _uses(self) -> tuple[list[ast.expr], bool]:
        """Top-level calls and decorators on the patch, and whether anything else names it."""
        uses, is_used_otherwise = [], False
        for node in self.document.file.tree.body:
            calls = [node.value] if isinstance(node, ast.Expr) else []
            calls = getattr(node, "decorator_list", calls)
            own = [
                each for each in calls if dotted(getattr(each, "func", each))[:-1] == [self.name]
            ]
            if own and self.document.stands_alone(node):
                uses += own
            elif node is not self.statement:
                is_used_otherwise |= self.name in names.words_in(node)
        return uses, is_used_otherwise

    def _text(self, node: ast.expr | None) -> str | None:
        value = evaluate(names.scope_of(self.foresight.survey, self.document.file), node)
        return text_of(value[0][0]) if len(value) == 1 else None

    def _is_out_of_range(self, use: ast.Call) -> bool:
        given = {each.arg: each.value for each in (*self.call.keywords, *use.keywords)}
        package = self._text(given["package"]) if "package" in given else VLLM
        versions = self._text(given.get("versions"))
        if None in given or not package or canonical(package) != VLLM or not versions:
            return False
        try:
            return Range(versions).overlap(Range(f">={self.foresight.oldest}")) is None
        except DeclarationError:
            return False

    def _is_obsolete(self) -> bool:
        lines = range(self.statement.lineno, (self.statement.end_lineno or 0) + 1)
        answers = set()
        for each in self.foresight.survey.trace.conditions:
            if each.place.file == self.document.file.path and each.place.line in lines:
                for release in self.foresight.current:
                    answers.add(each.condition.holds(ConditionFacts(release), each.package))
        return answers == {True}
