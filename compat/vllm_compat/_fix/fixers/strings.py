"""A string that spells out a name of vLLM's which moved: a patch's target, a class to load."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from vllm_compat._contacts.contact import Site
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.named_classes import is_loaded
from vllm_compat._contacts.typed.outline import first_line
from vllm_compat._declare.target import Target
from vllm_compat._fix import branching
from vllm_compat._fix.branching import Rewording
from vllm_compat._fix.draft import Mend
from vllm_compat._fix.fixers.attributes import respelled
from vllm_compat._fix.job import Job, Move
from vllm_compat._fix.text import Document, TextEdit
from vllm_compat._resolve.scopes import is_docstring
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.symbols import split

_NAME = re.compile(r"vllm(\.\w+)+(:\w+(\.\w+)*)?")
_QUOTED = re.compile(r"""["']vllm\.""")


def propose(job: Job) -> Iterator[Mend | Rewording]:
    for file in job.survey.plugin.files:
        named = ((at, line) for at, line in enumerate(file.lines, 1) if "vllm." in line)
        lines = {number for number, line in named if _QUOTED.search(line)}
        if not lines or not job.plugin.may_change(file.path):
            continue
        document = job.plugin.document(file.path)
        for node in _strings(file.tree, lines):
            yield from _of_string(job, document, node)


def _strings(node: ast.AST, lines: set[int]) -> Iterator[ast.Constant]:
    """Only those statements are entered that hold one of the lines."""
    if isinstance(node, ast.stmt):
        own = range(first_line(node), (node.end_lineno or 0) + 1)
        if is_docstring(node) or lines.isdisjoint(own):
            return
    if isinstance(node, ast.Constant) and _NAME.fullmatch(str(node.value)):
        yield node
    elif not isinstance(node, ast.JoinedStr):
        for child in ast.iter_child_nodes(node):
            yield from _strings(child, lines)


def _of_string(job: Job, document: Document, node: ast.Constant) -> Iterator[Mend | Rewording]:
    text = str(node.value)
    findings = _findings_about(job, document, text.replace(":", "."))
    if not findings and not is_loaded(job.survey, document.file, node):
        return
    target = Target.parse(text) if ":" in text else split(text, job.base)
    if job.base.has_module(text):
        target = Target(text)
    is_patched = any(isinstance(f.contact, Site) and f.contact.target == target for f in findings)
    move = job.move_of(target, is_patched=is_patched)
    if move is None or not (findings or job.runs_on_target(document, node)):
        return
    new = Target(move.new.module, (*move.new.path, *target.path[len(move.old.path) :]))
    spelled = str(new) if ":" in text else new.dotted
    if _is_handled(job, document, node, spelled):
        return
    findings = [finding for finding in findings if _follows(finding, move)]
    edit, what = respelled(document, node, spelled), f"names {new}"
    if any(isinstance(f.contact, Site) and f.contact.idiom.is_declared for f in findings):
        if edits := _variants(job, document, node, edit):
            yield Mend(Place(document.file.path, node.lineno), what, edits, findings)
    else:
        yield Rewording(document, node, [edit], what, findings, suits_base=move.suits_base)


def _findings_about(job: Job, document: Document, dotted: str) -> list[Finding]:
    """Those that this string may be the cause of."""
    found = []
    for finding in job.findings:
        is_about = f"{finding.target}.".startswith(f"{dotted}.")
        if is_about and finding.place.file == document.file.path:
            holders = document.file.statements_at(finding.place.line)
            is_import = holders and isinstance(holders[-1], ast.Import | ast.ImportFrom)
            if finding.verdict is Verdict.MISSING and not is_import:
                found.append(finding)
    return found


def _follows(finding: Finding, move: Move) -> bool:
    new = move.new.dotted + finding.target.removeprefix(move.old.dotted)
    return str(finding.moved_to).replace(":", ".") == new


def _is_handled(job: Job, document: Document, node: ast.Constant, new: str) -> bool:
    """It stands beside the new name in a list of candidates, or is part of a removal condition."""
    holders = list(document.holders(node))
    siblings = getattr(holders[0], "elts", ())
    if any(getattr(sibling, "value", None) == new for sibling in siblings):
        return True
    if any(getattr(holder, "arg", "") == "remove_when" for holder in holders):
        return True
    return new in document.text and not job.runs_on_target(document, node)


def _variants(job: Job, document: Document, node: ast.Constant, edit: TextEdit) -> list[TextEdit]:
    """A declared patch branches by its ranges: it gets a second variant, for the new name."""
    call, statement = document.parents[node], document.statement_of(node)
    old, new = job.base.version, job.release.version
    if not isinstance(call, ast.Call) or old is None or new is None or new <= old:
        return []
    is_decorator = call in getattr(statement, "decorator_list", ())
    if not is_decorator and not (isinstance(statement, ast.Expr) and statement.value is call):
        return []
    ranges = [_narrowed(document, call, bound) for bound in (f"<{new}", f">={new}")]
    if not ranges[0] or not ranges[1] or not document.stands_alone(statement):
        return []
    start = document.line_start(call.lineno)
    end = branching.line_end(document, call)
    copy = document.edited(start, end, [edit, ranges[1]])
    return [ranges[0], TextEdit(end, end, f"\n{copy}")]


def _narrowed(document: Document, call: ast.Call, bound: str) -> TextEdit | None:
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    if None in given or "package" in given:
        return None
    match given.get("versions"):
        case None:
            end = max(document.end(part) for part in (*call.args, *call.keywords))
            return TextEdit(end, end, f', versions="{bound}"')
        case ast.Constant(str(text)) as versions:
            return document.put(versions, f'"{text},{bound}"' if text.strip() else f'"{bound}"')
    return None
