"""A dotted name that moved or was renamed, where it is read or patched."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind, Reach, Site
from vllm_compat._declare.target import Target
from vllm_compat._fix import names
from vllm_compat._fix.branching import Rewording
from vllm_compat._fix.job import Job, Move
from vllm_compat._fix.text import Document, TextEdit
from vllm_compat._resolve.scopes import last_name
from vllm_compat._rules._finding import Finding


def propose(job: Job) -> Iterator[Rewording]:
    for finding, move in job.moves(ContactKind.ATTRIBUTE, ContactKind.PATCH):
        if isinstance(finding.contact, Site) and finding.contact.idiom.is_declared:
            continue
        document = job.document(finding)
        statement = document.statement_at(finding.place.line)
        if not move.old.path or _went_with_its_module(job, move):
            continue
        found = list(_rewordings(job, document, _own_nodes(statement, finding), move))
        if found and finding.contact and finding.contact.reach is Reach.SKIPPED:
            # A feature test skips it, so that has to ask for the new name as well.
            tests = [each.test for each in document.holders(statement) if isinstance(each, ast.If)]
            nodes = [node for test in tests for node in ast.walk(test)]
            guards = list(_rewordings(job, document, nodes, move))
            found = [*found, *guards] if guards else []
        if found:
            found[0].findings.append(finding)
        yield from found


def _went_with_its_module(job: Job, move: Move) -> bool:
    """Then it is the module's import, or the string that names it, that has to change."""
    module = job.move_of(Target(move.old.module))
    return module is not None and move.new == Target(module.new.module, move.old.path)


def _own_nodes(statement: ast.AST, finding: Finding) -> list[ast.AST]:
    """Of a compound statement, only the head. Of a table, only the row that was reported."""
    found: list[ast.AST] = []
    for child in ast.iter_child_nodes(statement):
        head = child.type if isinstance(child, ast.ExceptHandler) else child
        if head and not isinstance(head, ast.stmt):
            found += ast.walk(head)
    if isinstance(getattr(statement, "value", None), ast.List | ast.Tuple | ast.Dict | ast.Set):
        return [node for node in found if getattr(node, "lineno", 0) == finding.place.line]
    return found


def _rewordings(
    job: Job, document: Document, nodes: list[ast.AST], move: Move
) -> Iterator[Rewording]:
    for node in nodes:
        match node:
            case ast.Attribute(owner, name) if name == move.old.name:
                end = document.end(node)
                renaming = TextEdit(end - len(name), end, move.new.name)
                whole: ast.expr = node
            case ast.Constant(str(name)) if name == move.old.name:
                renaming = respelled(document, node, move.new.name)
                owner, whole = _owner_beside(document, node)
            case _:
                continue
        rewording = Rewording(document, whole, [renaming], f"uses {move.new}")
        rewording.suits_base = move.suits_base
        if not _is_owner(job, document, owner, move):
            continue
        if move.new.owner == move.old.owner or _follow(document, owner, move, rewording):
            yield rewording


def _owner_beside(document: Document, name: ast.Constant) -> tuple[ast.expr, ast.expr]:
    """As in ``setattr(owner, "name", new)`` or a table's row: the owner, and what holds both."""
    holder = document.parents[name]
    row = getattr(holder, "args", None) or getattr(holder, "elts", [])
    if isinstance(holder, ast.expr) and name in row[1:]:
        return row[row.index(name) - 1], holder
    return name, name


def _is_owner(job: Job, document: Document, node: ast.expr, move: Move) -> bool:
    """The finding says that the name is used here, so only another known owner rules it out."""
    known = names.meanings(job.survey, document, node)
    return not known or len(move.old.path) > 1 or move.old.owner.dotted in known


def _follow(document: Document, owner: ast.expr, move: Move, rewording: Rewording) -> bool:
    """Name the new owner too. A member that went to another class needs judgement."""
    if len(move.old.path) > 1 or len(move.new.path) != 1:
        return False
    if isinstance(owner, ast.Call) and last_name(owner) == "import_module" and owner.args:
        owner = owner.args[0]
    if isinstance(owner, ast.Constant):
        rewording.edits.append(respelled(document, owner, move.new.module))
        return owner.value == move.old.module
    local = names.free_name(document, f"vllm_{Target(move.new.module).name}")
    rewording.edits.append(document.put(owner, local))
    rewording.needs = f"import {move.new.module} as {local}"
    return isinstance(owner, ast.Name | ast.Attribute)


def respelled(document: Document, node: ast.Constant, new: str) -> TextEdit:
    """Another text for a string, in its own quotes unless it is written in parts."""
    source, old = document.source(node), str(node.value)
    return document.put(node, source.replace(old, new, 1) if old in source else f'"{new}"')
