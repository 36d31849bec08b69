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

_LINE_LENGTH = 88
_Moves = dict[ast.alias, Move]
#: For each name, the module that it is imported from, and what stands after ``import``.
_Spellings = dict[ast.alias, tuple[str, str]]


def propose(job: Job) -> Iterator[Mend]:
    moves: dict[tuple[Document, names.ImportNode], _Moves] = defaultdict(dict)
    for finding, move in job.moves(ContactKind.IMPORT):
        document = job.document(finding)
        node = document.statement_at(finding.place.line)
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
    """The names that moved leave the statement, and only those that need a branch get one."""
    is_live = job.runs_on_base(document, node)
    branched = {alias: move for alias, move in moves.items() if is_live and not move.suits_base}
    plain = {alias: move for alias, move in moves.items() if alias not in branched}
    outer = document.indent(node.lineno)
    inner, start, end = (
        outer + document.step,
        document.start(node),
        branching.line_end(document, node),
    )
    is_whole = len(moves) == len(node.names)
    lines, edits = _statements(document, node, _renamed(plain), outer), list[TextEdit]()
    old = _statements(
        document, node, {alias: _as_written(node, alias) for alias in branched}, inner
    )
    new = _statements(document, node, _renamed(branched), inner)
    if is_whole and len(lines) + len(new) == 1:
        in_place = _in_place(document, node, moves)
        if plain:
            return in_place
        new = [_as_arm(document, node, in_place)]
    if is_whole and not plain:
        old = [_as_arm(document, node, [])]
    elif is_whole or not _can_lose(document, node, moves):
        kept = {alias: _as_written(node, alias) for alias in node.names if alias not in moves}
        lines[:0] = *_remarks_between(document, node), *_statements(document, node, kept, outer)
        is_whole = True
    if branched:
        arms = (f"\n{inner}".join(arm) for arm in (old, new))
        branch, *edits = _branched(job, document, node, *arms)
        lines.append(branch.new)
    text = f"\n{outer}".join(lines)
    if is_whole:
        return [TextEdit(start, end, text), *edits]
    edits += document.without_items(node.names, list(moves))
    return [*edits, TextEdit(end, end, f"\n{outer}{text}")]


def _can_lose(document: Document, node: ast.ImportFrom, moves: _Moves) -> bool:
    """Whether it looks as well without them: it is one line, or each has a line to itself."""
    rows = ((document.file.lines[a.lineno - 1].partition("#")[0], a) for a in moves)
    is_listed = all(row.strip() == f"{document.source(alias)}," for row, alias in rows)
    return is_listed or node.lineno == node.end_lineno


def _as_written(node: ast.ImportFrom, alias: ast.alias) -> tuple[str, str]:
    return node.module or "", ast.unparse(alias)


def _renamed(moves: _Moves) -> _Spellings:
    found = {}
    for alias, move in moves.items():
        full = f"{move.new.dotted}.*" if alias.name == "*" else move.new.dotted
        module, _, name = full.rpartition(".")
        local = names.bound_by(alias)
        is_bare = name == local and alias.asname != alias.name  # ``a as a`` marks a re-export.
        found[alias] = module, name if is_bare else f"{name} as {local}"
    return found


def _statements(
    document: Document, node: ast.ImportFrom, spellings: _Spellings, indent: str
) -> list[str]:
    """One for each module. A comment follows its name, and one on the statement each copy."""
    comments, by_module = _comments(document, node), defaultdict(list)
    for alias, (module, text) in spellings.items():
        by_module[module].append((text, comments.get(alias.lineno, "")))
    shared = comments.get(node.lineno) or comments.get(node.end_lineno or 0, "")
    found = []
    for module, taken in sorted(by_module.items()):
        own = {comment for _, comment in taken} - {"", shared}
        line = f"from {module} import {', '.join(text for text, _ in taken)}"
        if not own and (len(indent + line) <= _LINE_LENGTH or len(taken) == 1):
            found.append(line + shared)
            continue
        rows = (f"{document.step}{text},{comment * (comment in own)}" for text, comment in taken)
        found.append(f"\n{indent}".join([f"from {module} import ({shared}", *rows, ")"]))
    return found


def _comments(document: Document, node: ast.stmt) -> dict[int, str]:
    """By line, each with the two spaces that set it off from code."""
    lexemes = document.lexemes(document.start(node), branching.line_end(document, node))
    return {document.line_at(x.start): f"  {x.text}" for x in lexemes if x.kind == "COMMENT"}


def _remarks_between(document: Document, node: ast.ImportFrom) -> list[str]:
    """The comments that belong to no name."""
    taken = {node.lineno, node.end_lineno, *(alias.lineno for alias in node.names)}
    return [text.strip() for line, text in _comments(document, node).items() if line not in taken]


def _as_arm(document: Document, node: ast.stmt, edits: list[TextEdit]) -> str:
    return document.indented(document.start(node), branching.line_end(document, node), edits)


def _in_place(document: Document, node: ast.ImportFrom, moves: _Moves) -> list[TextEdit]:
    """Where one module still has it all, the layout and the comments can stay."""
    spellings, first = _renamed(moves), node.names[0]
    edits = [document.put(alias, text) for alias, (_, text) in spellings.items()]
    lexemes = document.code(document.start(node))
    start, end = next(lexemes).end, next(each for each in lexemes if each.text == "import").start
    head = f" {spellings[first][0]} "
    if first.lineno == node.lineno:  # Names that are aligned with the first one stay so.
        margin = " " * (first.col_offset + len(head) - (end - start))
        for alias in node.names[1:]:
            if alias.col_offset == first.col_offset == len(document.indent(alias.lineno)):
                edits.append(
                    TextEdit(document.line_start(alias.lineno), document.start(alias), margin)
                )
    return [TextEdit(start, end, head), *edits]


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
    if all(move.suits_base for move in moves.values()) or not job.runs_on_base(document, node):
        return [*new, *uses]
    old_arm, new_arm = (_as_arm(document, node, edits) for edits in (old, new))
    return [*_branched(job, document, node, old_arm, new_arm), *uses]


def _uses(document: Document, module: Target) -> list[ast.expr]:
    path = module.dotted.split(".")
    nodes = (node for node in document.parents if isinstance(node, ast.Attribute | ast.Name))
    return [node for node in nodes if dotted(node) == path]


def _branched(job: Job, document: Document, node: ast.stmt, old: str, new: str) -> list[TextEdit]:
    if test := job.tests.own_test_at(document, node):
        first, second = test.arms(old, new)
        edit = branching.block(document, node, f"if {test.text}:", first, "else:", second)
        return [edit, *test.edits]
    return [branching.block(document, node, "try:", new, "except ImportError:", old)]
