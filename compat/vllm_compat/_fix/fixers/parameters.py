"""An override or a wrapper that lacks a new parameter, and hands its arguments on."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from typing import Any

from vllm_compat._contacts.contact import ContactKind, Part, PatchContact
from vllm_compat._contacts.files import Place
from vllm_compat._declare.target import Target
from vllm_compat._fix import branching, names
from vllm_compat._fix.draft import Mend
from vllm_compat._fix.job import Job
from vllm_compat._fix.text import Document, TextEdit
from vllm_compat._resolve.scopes import DefNode, dotted, last_name
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.callers import calls_to
from vllm_compat._upstream.precedents import default_of
from vllm_compat._upstream.signatures import positional_names
from vllm_compat._upstream.symbols import callees

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def propose(job: Job) -> Iterator[Mend]:
    mends: dict[DefNode, Mend] = {}
    for finding in job.findings:
        for path, function, subject, part in _functions(job, finding):
            if function not in mends and job.plugin.may_change(path):
                document = job.plugin.document(path)
                if mend := _mend(job, document, function, subject, part):
                    mends[function] = mend
            if function in mends:
                mends[function].findings.append(finding)
    yield from mends.values()


def _functions(job: Job, finding: Finding) -> Iterator[tuple[str, DefNode, Target, Part | None]]:
    """The plugin's function that a finding is about, and upstream's that it stands in for."""
    contact = finding.contact
    if finding.verdict is not Verdict.SIGNATURE or contact is None or finding.change is None:
        return
    if isinstance(contact, PatchContact):
        for part in contact.parts:
            subject = Target(
                contact.target.module, (*contact.target.path, *filter(None, [part.member]))
            )
            is_meant = not part.member or finding.change.symbol.endswith(f".{part.member}")
            if is_meant and part.place and isinstance(part.node, DefNode):
                yield part.place.file, part.node, subject, part
    elif finding.through in (ContactKind.OVERRIDE, ContactKind.CALL):
        holders = job.document(finding).file.statements_at(finding.place.line)
        for node in (holder for holder in holders if isinstance(holder, DefNode)):
            subject = contact.target
            if node.name == "__init__" != subject.name:
                subject = Target(subject.module, (*subject.path, node.name))
            if node.name == subject.name and len(subject.path) > 1:
                yield finding.place.file, node, subject, None


def _mend(
    job: Job, document: Document, function: DefNode, subject: Target, part: Part | None
) -> Mend | None:
    old, new = callees(job.base, subject), callees(job.release, subject)
    if len(old) != 1 or len(new) != 1:
        return None
    gained = _gained(old[0].signature, new[0].signature, function)
    lines = {place.line for place, _ in part.calls_to_original} if part else set()
    calls = [call for call in ast.walk(function) if _hands_on(function, call, lines)]
    if not gained or not calls or not _always_reaches(function.body, calls.__contains__):
        return None
    forwards = [call for call in calls if isinstance(call, ast.Call)]
    by_position = [each.name for each in gained if each.kind is not Parameter.KEYWORD_ONLY]
    takes_star = bool(by_position) and _can_take_star(function, forwards, old[0].signature)
    known = len(positional_names(old[0].signature)) - old[0].implicit
    if not by_position or takes_star:
        edits = _variadics(document, function, forwards, takes_star)
    elif all(call.shape.positionals <= known for call in calls_to(job.release, subject)):
        edits = _variadics(document, function, forwards, False)
    elif len(positional_names(old[0].signature)) == len(function.args.args):
        edits = _by_name(job, document, function, forwards, subject, by_position)
    else:
        return None
    what = f"{function.name} passes on " + ", ".join(f"`{each.name}`" for each in gained)
    return Mend(Place(document.file.path, function.lineno), what, edits) if edits else None


def _gained(old: Signature, new: Signature, function: DefNode) -> list[Parameter]:
    """Nothing unless the parameters were only added to, and at the end."""
    order, own = positional_names(old), names.parameters_of(function)
    if old.parameters.keys() - new.parameters.keys():
        return []
    if positional_names(new)[: len(order)] != order:
        return []
    added = [each for each in new.parameters.values() if each.name not in old.parameters]
    return [each for each in added if each.kind not in _VARIADIC and each.name not in own]


def _hands_on(function: DefNode, call: ast.AST, lines: set[int]) -> bool:
    """Whether this gives all the function's arguments to the parent's method or the original."""
    if not isinstance(call, ast.Call):
        return False
    receiver = getattr(call.func, "value", None)
    is_parent = last_name(call.func) == function.name and receiver is not None
    is_parent = is_parent and dotted(receiver or call) not in (["self"], ["cls"])
    if is_parent and last_name(receiver) != "super":
        is_parent = bool(call.args) and dotted(call.args[0]) == ["self"]
    wanted = set(names.parameters_of(function)) - {"self", "cls"}
    is_original = call.lineno in lines and bool(dotted(call.func))
    given = {word for each in (*call.args, *call.keywords) for word in names.words_in(each)}
    return (is_parent or is_original) and wanted <= given


def _always_reaches(body: list[ast.stmt], is_forward: Callable[[ast.AST], bool]) -> bool:
    """On a way through the function that forwards nothing, the new argument would be ignored."""
    for node in body:
        match node:
            case ast.Raise():
                return True
            case ast.If(_, first, second):
                unsure = [arm for arm in (first, second) if not _always_reaches(arm, is_forward)]
                if not unsure:
                    return True
                node = ast.If(node.test, [each for arm in unsure for each in arm], [])
            case ast.With(_, inner) | ast.AsyncWith(_, inner) | ast.Try(inner):
                if _always_reaches(inner, is_forward):
                    return True
            case ast.For(_, source) | ast.AsyncFor(_, source):
                if any(map(is_forward, ast.walk(source))):
                    return True
            case _ if not hasattr(node, "body") and any(map(is_forward, _sure_parts(node))):
                return True
        inside = () if isinstance(node, DefNode) else names.statements(node, eager=True)
        if any(isinstance(each, ast.Return) for each in (node, *inside)):
            return False
    return False


def _sure_parts(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _sure_parts(child)


def _can_take_star(function: DefNode, calls: list[ast.Call], old: Signature) -> bool:
    """``*args`` lands right only after all of upstream's earlier parameters, by position."""
    own = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    if function.args.vararg or len(own) != len(positional_names(old)):
        return False
    written = len([name for name in own if name not in ("self", "cls")])
    for call in calls:
        passed = [each for each in call.args if dotted(each) not in (["self"], ["cls"])]
        if len(passed) != written or any(isinstance(each, ast.Starred) for each in passed):
            return False
    return True


def _variadics(
    document: Document, function: DefNode, calls: list[ast.Call], takes_star: bool
) -> list[TextEdit]:
    """They hand on whatever either release passes, so no branch is needed."""
    taken = names.words_in(function) | set(names.parameters_of(function))
    star, stars = (f"more_{name}" if name in taken else name for name in ("args", "kwargs"))
    spec, edits = function.args, []
    last = [f"**{stars}"] if not spec.kwarg else []
    if spec.kwarg and not takes_star:
        return []
    if takes_star and spec.kwonlyargs:
        lexemes = document.lexemes(document.start(function), document.start(spec.kwonlyargs[0]))
        bare = [lexeme for lexeme in lexemes if lexeme.text == "*"][-1]
        edits.append(TextEdit(bare.end, bare.end, star))
    first = [f"*{star}"] if takes_star and not spec.kwonlyargs else []
    positional = [*spec.posonlyargs, *spec.args, *spec.defaults]
    keyword_only = [*filter(None, [spec.vararg, *spec.kwonlyargs, *spec.kw_defaults])]
    edits += _appended(document, function, positional, keyword_only, first, last)
    for call in calls:
        first = [f"*{star}"] if takes_star else []
        edits += _appended(document, call, call.args, call.keywords, first, last)
    return edits


def _appended(
    document: Document,
    holder: DefNode | ast.Call,
    early: list[Any],
    late: list[Any],
    after_early: list[str],
    after_late: list[str],
) -> list[TextEdit]:
    """Add items to the two parts of a list of parameters or arguments."""
    if not late:
        return _after(document, holder, early, [*after_early, *after_late])
    edits = _after(document, holder, [*early, *late], after_late)
    if after_early and not early:
        at = min(map(document.start, late))
        return [TextEdit(at, at, "".join(f"{item}, " for item in after_early)), *edits]
    return [*_after(document, holder, early, after_early), *edits]


def _after(
    document: Document, holder: DefNode | ast.Call, items: list[Any], new: list[str]
) -> list[TextEdit]:
    """After the last of these items: on lines of their own if it has one."""
    if not new:
        return []
    start = document.end(holder.func) if isinstance(holder, ast.Call) else document.start(holder)
    end, previous = max(map(document.end, items), default=start), start
    for lexeme, depth in document.nested(start):
        is_past = lexeme.start >= end and lexeme.text == ("," if depth else ")") and depth <= 1
        if is_past and not (lexeme.text == "," and next(document.code(lexeme.end)).text == "/"):
            break
        previous = lexeme.end
    line = document.line_at(lexeme.start)
    at = document.line_start(line + 1)
    ends_line = document.text[lexeme.end : at].strip()[:1] in ("", "#")
    if lexeme.text == "," and ends_line and line > holder.lineno:
        return [TextEdit(at, at, "".join(f"{document.indent(line)}{item},\n" for item in new))]
    return [TextEdit(previous, previous, (", " if items else "") + ", ".join(new))]


def _by_name(
    job: Job,
    document: Document,
    function: DefNode,
    calls: list[ast.Call],
    subject: Target,
    gained: list[str],
) -> list[TextEdit]:
    """Upstream passes it by position and the function forwards by name, so this needs a branch."""
    defaults = [default_of(job.release, subject, name) for name in gained]
    if None in defaults or function.args.vararg or names.words_in(function) & set(gained):
        return []
    declared = [f"{name}={default}" for name, default in zip(gained, defaults, strict=True)]
    edits = _after(document, function, [*function.args.args, *function.args.defaults], declared)
    for call in calls:
        passed = [f"{name}={name}" for name in gained]
        inside = _after(document, call, [*call.args, *call.keywords], passed)
        branch = branching.edits_for(job, [branching.Rewording(document, call, inside, "")])
        if not branch:
            return []
        edits += branch
    return edits
