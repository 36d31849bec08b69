"""A call whose arguments were renamed or dropped, as upstream's were, or have changed places."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from inspect import Signature

from vllm_compat._contacts.contact import ContactKind
from vllm_compat._declare.target import Target
from vllm_compat._fix.branching import Rewording
from vllm_compat._fix.job import Job
from vllm_compat._fix.text import Document, TextEdit
from vllm_compat._resolve.scopes import last_name
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.precedents import ParameterFate, fate_of
from vllm_compat._upstream.signatures import CallShape, applied, positional_names, refusal
from vllm_compat._upstream.symbols import callees, symbol


def propose(job: Job) -> Iterator[Rewording]:
    for finding in job.findings:
        is_call = finding.through is ContactKind.CALL and finding.verdict is Verdict.SIGNATURE
        if not is_call or not finding.contact:
            continue
        document, target = job.document(finding), finding.contact.target
        old, new = callees(job.base, target), callees(job.release, target)
        if len(old) != 1 or len(new) != 1:
            continue
        lost = old[0].signature.parameters.keys() - new[0].signature.parameters.keys()
        for call in _calls(document, finding):
            implicit = CallShape(_implicit(job, target, call, old[0].implicit))
            before, after = (applied(each[0].signature, implicit) for each in (old, new))
            if refusal(before, CallShape.of(call)):
                continue
            passed = lost & _passed(call, before).keys()
            fates = {name: fate_of(job.release, target, name, job.base) for name in passed}
            if rewording := _reworded(document, call, before, after, fates):
                rewording.findings.append(finding)
                yield rewording


def _calls(document: Document, finding: Finding) -> list[ast.Call]:
    """The call that starts on the finding's line. Of several, those by the callee's own name."""
    line = finding.place.line
    found = []
    for node in ast.walk(document.statement_at(line)):
        if isinstance(node, ast.Call) and line in (node.lineno, node.func.end_lineno):
            found.append(node)
    own = finding.target.split(".")[-2:]
    named = [call for call in found if last_name(call.func) in own]
    return named or (found if len(found) == 1 else [])


def _implicit(job: Job, target: Target, call: ast.Call, implicit: int) -> int:
    """How many arguments Python adds: none where ``self`` is written out."""
    found = symbol(job.base, target)
    if last_name(call.func) != "__init__" and (found.is_a("class") or target.name == "__init__"):
        return int(not call.args or last_name(call.args[0]) != "self" or found.is_a("class"))
    receiver = getattr(call.func, "value", None)
    is_unbound = receiver is None or last_name(receiver).lstrip("_")[:1].isupper()
    is_unbound = is_unbound and not isinstance(receiver, ast.Call)
    return 0 if is_unbound and "classmethod" not in found.decorators else implicit


def _passed(call: ast.Call, signature: Signature) -> dict[str, ast.expr | ast.keyword]:
    found: dict[str, ast.expr | ast.keyword] = {}
    found.update(zip(positional_names(signature), call.args, strict=False))
    found.update((keyword.arg, keyword) for keyword in call.keywords if keyword.arg)
    return found


def _reworded(
    document: Document,
    call: ast.Call,
    before: Signature,
    after: Signature,
    fates: dict[str, ParameterFate | None],
) -> Rewording | None:
    is_starred = any(isinstance(argument, ast.Starred) for argument in call.args)
    if is_starred or len(call.args) > len(positional_names(before)):
        return None
    edits, dropped, said, positionals, keywords = [], [], [], list[str](), []
    for name, argument in _passed(call, before).items():
        fate = fates.get(name) if name not in after.parameters else ParameterFate(name)
        if fate is None or (fate.now is None and _may_act(argument)):
            return None
        if fate.now is None:
            dropped.append(argument)
            said.append(f"no longer passes `{name}`")
        elif isinstance(argument, ast.keyword):
            keywords.append(fate.now)
            if fate.now != name:
                start = document.start(argument)
                edits.append(TextEdit(start, start + len(name), fate.now))
                said.append(f"passes `{name}` as `{fate.now}`")
        elif not keywords and positional_names(after)[len(positionals) :][:1] == [fate.now]:
            positionals.append(fate.now)
        else:
            keywords.append(fate.now)
            start = _start_of(document, call, argument)
            edits.append(TextEdit(start, start, f"{fate.now}="))
            said.append(f"passes `{fate.now}` by name")
    shape = CallShape(len(positionals), tuple(keywords), CallShape.of(call).is_open)
    if refusal(after, shape):
        return None
    every = [*call.args, *call.keywords]
    if len(dropped) == len(every):
        opening = next(each for each in document.code(document.end(call.func)) if each.text == "(")
        edits.append(TextEdit(opening.end, document.end(call) - 1))
    elif dropped:
        edits += document.without_items(every, dropped)
    suits_base = not fates and not refusal(before, shape)
    what = " and ".join(said)
    return Rewording(document, call, edits, what, suits_base=suits_base) if said else None


def _start_of(document: Document, call: ast.Call, argument: ast.expr) -> int:
    """Before any brackets that are around the argument."""
    start, is_next = document.start(argument), False
    for lexeme, depth in document.nested(document.end(call.func)):
        if is_next:
            start = lexeme.start
        if lexeme.start >= document.start(argument):
            break
        is_next = depth == 1 and lexeme.text in ("(", ",")
    return start


def _may_act(argument: ast.AST) -> bool:
    """Whether leaving it out could leave out an effect."""
    acting = ast.Call | ast.Await | ast.NamedExpr | ast.Yield | ast.YieldFrom
    return any(isinstance(node, acting) for node in ast.walk(argument))
