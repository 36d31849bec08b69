"""An import of a name or a module that moved. The file goes on calling it what it did."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind
from vllm_compat._contacts.files import Place
from vllm_compat._declare.target import Target
from vllm_compat._fix import branching, names
from vllm_compat._fix.draft import Mend
from vllm_compat._fix.job import Job, Move
from vllm_compat._fix.text import Document, TextEdit
from vllm_compat._resolve.scopes import dotted
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.symbols import symbol

_LINE_LENGTH = 88
_Moves = dict[ast.alias, Move]


def propose(job: Job) -> Iterator[Mend]:
    moves: dict[tuple[Document, names.ImportNode], _Moves] = defaultdict(dict)
    for finding, move in job.moves(ContactKind.IMPORT):
        document = job.document(finding)
        node = document.file.statements_at(finding.place.line)[-1]
        if not isinstance(node, names.ImportNode) or not document.stands_alone(node):
            continue
        for alias, full in names.imported_names(job.survey, document.file, node).items():
            if full.removesuffix(".*") == move.old.dotted:
                moves[document, node][alias] = move
    for (document, node), own in moves.items():
        if isinstance(node, ast.ImportFrom):
            edits = _of_from_import(job, document, node, own)
        else:
            edits = _of_plain_import(job, document, node, own)
        if edits:
            what = "imports " + ", ".join(str(move.new) for move in own.values())
            place = Place(document.file.path, node.lineno)
            yield Mend(place, what, edits, list(_mended(job, document, node, own)))


def _mended(job: Job, document: Document, node: ast.stmt, moves: _Moves) -> Iterator[Finding]:
    """Its own findings, and those of the uses that follow it to the new place."""
    for finding in job.findings:
        if finding.place.file != document.file.path or finding.verdict is not Verdict.MISSING:
            continue
        is_here = node.lineno <= finding.place.line <= (node.end_lineno or 0)
        is_use = finding.through is not ContactKind.IMPORT and finding.moved_to
        for move in moves.values():
            rest = finding.target.removeprefix(move.old.dotted)
            follows = str(finding.moved_to).replace(":", ".") == move.new.dotted + rest
            if (is_here and not rest) or (is_use and rest.startswith(".") and follows):
                yield finding


def _of_from_import(
    job: Job, document: Document, node: ast.ImportFrom, moves: _Moves
) -> list[TextEdit]:
    by_module = defaultdict(list)
    for alias, move in moves.items():
        if alias.name == "*":
            by_module[move.new.module].append("*")
            continue
        module, _, name = move.new.dotted.rpartition(".")
        local = names.bound_by(alias)
        by_module[module].append(name if name == local else f"{name} as {local}")
    # What is still there is imported in both arms, so the statement itself can stay as it is.
    module, stuck = node.module or "", list[ast.alias]()
    for alias in (alias for alias in node.names if alias not in moves):
        if symbol(job.release, Target(module, (alias.name,))).exists is False:
            stuck.append(alias)
        else:
            by_module[module].append(document.source(alias))
    is_plain, outer = _needs_no_branch(job, document, node, moves), document.indent(node.lineno)
    indent = outer if is_plain else outer + document.step
    new = [_from_import(*each, indent, document.step) for each in sorted(by_module.items())]
    # What has no known successor stays outside the branch, to fail there as it does now.
    after = []
    if stuck:
        rest = _from_import(module, [document.source(each) for each in stuck], outer, document.step)
        end = branching.line_end(document, node)
        after.append(TextEdit(end, end, f"\n{outer}{rest}"))
    elif len(new) == 1:
        edits = _in_place(document, node, next(iter(by_module)), moves)
        if is_plain:
            return edits
        new = [_as_arm(document, node, edits)]
    if is_plain:
        return [document.put(node, f"\n{indent}".join([*_comments(document, node), *new])), *after]
    old = _as_arm(document, node, document.without_items(node.names, stuck))
    return [*_branched(job, document, node, old, f"\n{indent}".join(new)), *after]


def _as_arm(document: Document, node: ast.stmt, edits: list[TextEdit]) -> str:
    return document.indented(document.start(node), branching.line_end(document, node), edits)


def _in_place(
    document: Document, node: ast.ImportFrom, module: str, moves: _Moves
) -> list[TextEdit]:
    """Where one module still has it all, the layout and the comments can stay."""
    edits = []
    if module != node.module:
        _, first, *rest = document.lexemes(document.start(node), document.start(node.names[0]))
        keyword = next(lexeme for lexeme in rest if lexeme.text == "import")
        edits.append(TextEdit(first.start, keyword.start, f" {module} "))
    for alias, move in moves.items():
        name, local = move.new.name, names.bound_by(alias)
        if alias.name not in ("*", name):
            edits.append(document.put(alias, name if name == local else f"{name} as {local}"))
    return edits


def _comments(document: Document, node: ast.stmt) -> list[str]:
    lexemes = document.lexemes(document.start(node), document.end(node))
    return [lexeme.text for lexeme in lexemes if lexeme.kind == "COMMENT"]


def _from_import(module: str, taken: list[str], indent: str, step: str) -> str:
    line = f"from {module} import {', '.join(taken)}"
    if len(indent + line) <= _LINE_LENGTH or len(taken) == 1:
        return line
    rows = "".join(f"{indent}{step}{name},\n" for name in taken)
    return f"from {module} import (\n{rows}{indent})"


def _of_plain_import(
    job: Job, document: Document, node: ast.Import, moves: _Moves
) -> list[TextEdit]:
    """``import vllm.a.b`` gives the module no name of its own, so it gets one, as do its uses."""
    old, new, uses = [], [], []
    for alias, move in moves.items():
        local = alias.asname
        if local is None and (found := _uses(document, move.old)):
            local = names.free_name(document, f"vllm_{move.old.name}")
            uses += [document.put(use, local) for use in found]
            is_root_used = len(found) < len(_uses(document, Target("vllm")))
            root = "vllm, " if is_root_used else ""
            old.append(document.put(alias, f"{root}{alias.name} as {local}"))
            new.append(document.put(alias, f"{root}{move.new.dotted} as {local}"))
        else:
            new.append(document.put(alias, move.new.dotted + (f" as {local}" if local else "")))
    if _needs_no_branch(job, document, node, moves):
        return [*new, *uses]
    old_arm, new_arm = (_as_arm(document, node, edits) for edits in (old, new))
    return [*_branched(job, document, node, old_arm, new_arm), *uses]


def _uses(document: Document, module: Target) -> list[ast.expr]:
    path = module.dotted.split(".")
    nodes = (node for node in document.parents if isinstance(node, ast.Attribute | ast.Name))
    return [node for node in nodes if dotted(node) == path]


def _needs_no_branch(job: Job, document: Document, node: ast.stmt, moves: _Moves) -> bool:
    return all(move.suits_base for move in moves.values()) or not job.runs_on_base(document, node)


def _branched(job: Job, document: Document, node: ast.stmt, old: str, new: str) -> list[TextEdit]:
    if test := job.tests.own_test_at(document, node):
        first, second = test.arms(old, new)
        edit = branching.block(document, node, f"if {test.text}:", first, "else:", second)
        return [edit, *test.edits]
    return [branching.block(document, node, "try:", new, "except ImportError:", old)]
