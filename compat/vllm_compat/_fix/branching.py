"""Writing code one way for the base and another for the target."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from vllm_compat._contacts.files import Place
from vllm_compat._contacts.typed.outline import first_line
from vllm_compat._fix.draft import Mend
from vllm_compat._fix.job import Job
from vllm_compat._fix.text import Document, TextEdit, overlap
from vllm_compat._fix.version_tests import VersionTest
from vllm_compat._rules._finding import Finding

_SIMPLE = ast.Assign | ast.AugAssign | ast.Expr | ast.Return | ast.Delete
_TABLES = ast.List | ast.Tuple | ast.Dict | ast.Set


@dataclass
class Rewording:
    """How one expression has to read on the target."""

    document: Document
    node: ast.expr
    #: They lie inside the node.
    edits: list[TextEdit]
    what: str
    findings: list[Finding] = field(default_factory=list)
    #: An import statement that the new wording needs.
    needs: str = ""
    #: The new wording is right on the base too.
    suits_base: bool = False


def mends_of(job: Job, rewordings: Iterable[Rewording]) -> Iterator[Mend]:
    """One for each statement, so that it is branched once."""
    by_statement = defaultdict(list)
    for each in rewordings:
        by_statement[each.document.statement_of(each.node)].append(each)
    for statement, own in by_statement.items():
        if edits := edits_for(job, own):
            place = Place(own[0].document.file.path, statement.lineno)
            what = "; ".join(dict.fromkeys(each.what for each in own))
            yield Mend(place, what, edits, [finding for each in own for finding in each.findings])


def edits_for(job: Job, rewordings: list[Rewording]) -> list[TextEdit]:
    """For rewordings within one statement. Empty if no branch can be written there."""
    document = rewordings[0].document
    statement = document.statement_of(rewordings[0].node)
    edits = [edit for each in rewordings for edit in each.edits]
    needs = list(dict.fromkeys(each.needs for each in rewordings if each.needs))
    line = first_line(statement)
    at, indent = document.line_start(line), document.indent(line)
    if needs and not document.can_be_preceded(statement):
        return []
    if all(each.suits_base for each in rewordings) or not job.runs_on_base(document, statement):
        return [*edits, *(TextEdit(at, at, f"{indent}{need}\n") for need in needs)]
    test = job.tests.test_at(document, rewordings[0].node)
    if test is None:
        return []
    is_stored = any(
        isinstance(getattr(r.node, "ctx", None), ast.Store | ast.Del) for r in rewordings
    )
    is_table = isinstance(getattr(statement, "value", None), _TABLES) and not is_stored
    if isinstance(statement, _SIMPLE) and document.stands_alone(statement) and not is_table:
        start, end = document.start(statement), line_end(document, statement)
        new = [*needs, document.indented(start, end, edits)]
        return [_branched(document, statement, test, new), *test.edits]
    if is_stored:
        return []
    edits = []
    for edit in (_conditional(each, test) for each in rewordings):
        if not overlap([*edits, edit]):  # One inside another waits for the next round.
            edits.append(edit)
    if needs:
        head = f"if {test.text}:" if test.holds_on_target else f"if not {test.text}:"
        lines = [head, *(document.step + need for need in needs)]
        edits.append(TextEdit(at, at, "".join(f"{indent}{each}\n" for each in lines)))
    return [*edits, *test.edits]


def _branched(document: Document, node: ast.stmt, test: VersionTest, new: list[str]) -> TextEdit:
    """An ``if`` with the statement in one arm, and these statements in the other."""
    inner = document.indent(node.lineno) + document.step
    old = document.indented(document.start(node), line_end(document, node))
    first, second = test.arms(old, f"\n{inner}".join(new))
    return block(document, node, f"if {test.text}:", first, "else:", second)


def block(
    document: Document, node: ast.stmt, head: str, first: str, middle: str, second: str
) -> TextEdit:
    outer = document.indent(node.lineno)
    inner = outer + document.step
    text = f"{head}\n{inner}{first}\n{outer}{middle}\n{inner}{second}"
    return TextEdit(document.start(node), line_end(document, node), text)


def line_end(document: Document, node: ast.stmt | ast.expr) -> int:
    """Past any comment, which may be meant for a linter and so goes with each copy."""
    line = node.end_lineno or 0
    return document.line_start(line) + len(document.file.lines[line - 1])


def _conditional(rewording: Rewording, test: VersionTest) -> TextEdit:
    document, node = rewording.document, rewording.node
    new = document.edited(document.start(node), document.end(node), rewording.edits)
    first, second = test.arms(document.source(node), new)
    return document.put(node, f"({first} if {test.text} else {second})")
