"""The effect of statements on a frame."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from vllm_compat._contacts.evaluator import calls, imports, objects, patterns, pins, writes
from vllm_compat._contacts.evaluator.catching import Handler, caught_names, recovering
from vllm_compat._contacts.evaluator.expressions import (
    assign,
    combine,
    evaluate,
    keywords_of,
    note_call,
    sides,
    watched,
    within,
)
from vllm_compat._contacts.evaluator.frame import Branch, Frame, Loop
from vllm_compat._contacts.evaluator.values import (
    OPAQUE,
    UNKNOWN,
    ClassValue,
    Const,
    FunctionValue,
    Instance,
    Ref,
    Table,
    Value,
    atoms_of,
    const,
    cover,
    handed_over,
    is_dull,
    one,
    only,
    sequence,
    undecided_in,
)
from vllm_compat._contacts.evaluator.worlds import ELSEWHERE, EVERYWHERE
from vllm_compat._contacts.files import Place
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._upstream.signatures import CallShape

_LOOKS_UP = re.compile(r"import_module|__import__|sys\.modules|\bsetattr\(")
_MAX_COUNT = 12
_TRY = (ast.Try, getattr(ast, "TryStar", ast.Try))


def execute(frame: Frame, body: Sequence[ast.stmt]) -> None:
    for index, node in enumerate(body):
        if not frame.worlds:
            return
        frame.line = node.lineno
        frame.program.spend()
        frame.visit(node)
        if not isinstance(node, ast.Assign):
            _statement(frame, node)
            continue
        value = _kept(frame, node.value)
        if _are_rows(frame, value):
            _each_row(frame, node, value, body[index + 1 :])
            return
        for target in node.targets:
            assign(frame, target, value)


def _kept(frame: Frame, node: ast.expr | None) -> Value:
    """A value that is stored or returned remembers an undecided test of the release."""
    value, undecided = watched(frame, node)
    inherited = frame.caller.undecided if frame.caller else 0
    return undecided_in(value, undecided | frame.undecided & ~inherited)


def _are_rows(frame: Frame, value: Value) -> bool:
    """Whether this is any one of a table's rows of names, in a function that looks names up."""
    if len(value) < 2 or frame.is_on_row or not isinstance(frame.node, ast.FunctionDef):
        return False
    tables = (objects.table_of(frame, atom) for atom in atoms_of(value))
    rows = [t for t in tables if t and len(t.entries) > 1 and not is_dull(one(t))]
    return len(rows) > 1 and frame.program.spells(FunctionValue(frame.node, frame), _LOOKS_UP)


def _each_row(frame: Frame, node: ast.Assign, rows: Value, rest: Sequence[ast.stmt]) -> None:
    """Trace on with one row at a time, so that one's module is not paired with another's class."""
    start, ends = frame.state(), []
    frame.is_on_row = True
    for row, where in (*rows, (OPAQUE, ~cover(rows))):
        frame.branch(start, start.worlds & where)
        frame.line = node.lineno
        for target in node.targets if frame.worlds else ():
            assign(frame, target, one(row))
        execute(frame, rest)
        ends.append(frame.state())
    frame.is_on_row = False
    frame.merge(ends)


def _statement(frame: Frame, node: ast.stmt) -> None:
    match node:
        case ast.Expr(source):
            evaluate(frame, source)
            if pins.ends_in_raise([node]):
                frame.worlds = 0
        case ast.Assert(test, message):
            true, false = objects.truth(frame, evaluate(frame, test))
            pins.note(frame, test, false, true)
            if message:
                within(frame, false, message)
        case ast.If():
            _if(frame, node)
        case ast.Return(source):
            frame.returns.append(only(_kept(frame, source), frame.worlds))
            frame.worlds = 0
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            _decorate(frame, node, one(frame.program.define(frame, node)))
        case ast.AnnAssign(target, annotation, source):
            if source:
                assign(frame, target, _kept(frame, source))
            if frame.file.evaluates_annotations and not isinstance(frame.node, DefNode):
                evaluate(frame, annotation)
        case ast.AugAssign():
            _augment(frame, node)
        case ast.Import() | ast.ImportFrom():
            imports.execute(frame, node)
        case ast.Raise(error, cause):
            evaluate(frame, error)
            evaluate(frame, cause)
            frame.program.possible_raises += 1
            frame.worlds = 0
        case ast.For(target, source) | ast.AsyncFor(target, source):
            _loop(frame, node, target, *objects.elements(frame, evaluate(frame, source)))
        case ast.While(test):
            evaluate(frame, test)
            _loop(frame, node, None, [UNKNOWN], False)
        case ast.Break() | ast.Continue() if frame.loops:
            loop = frame.loops[-1]
            (loop.breaks if isinstance(node, ast.Break) else loop.continues).append(frame.state())
            frame.worlds = 0
        case ast.With() | ast.AsyncWith():
            _with(frame, node)
        case ast.ClassDef():
            _class(frame, node)
        case ast.Delete(targets):
            for target in (part for each in targets for part in getattr(each, "elts", [each])):
                if isinstance(target, ast.Attribute | ast.Subscript):
                    assign(frame, target, writes.DELETED)
        case ast.Global(names):
            frame.globals.update(names)
        case ast.Match():
            execute(frame, patterns.as_conditions(node))
        case _ if isinstance(node, _TRY):
            _try(frame, node)  # type: ignore[arg-type, unused-ignore]


def _if(frame: Frame, node: ast.If) -> None:
    if last_name(node.test) == "TYPE_CHECKING":
        # An envs module declares defaults there, and reads the real values.
        _branches(frame, [(EVERYWHERE, node.orelse)])
        imports.note_for_checkers(frame, node)
        return
    if frame.outer is None and frame.program.is_importing and _is_main_block(node):
        frame.program.scripts.append((replace(frame), node))
        return
    true, false, undecided = sides(frame, node.test)
    if pins.ends_in_raise(node.body):
        plain = pins.without_way_out(node.test)
        pins.note(frame, node.test, *(sides(frame, plain)[:2] if plain else (true, false)))
        false, undecided = pins.lifted(frame, true, false), undecided * bool(frame.handlers)
    elif pins.ends_in_raise(node.orelse):
        pins.note(frame, node.test, false, true)
        true, undecided = pins.lifted(frame, false, true), undecided * bool(frame.handlers)
    # A site that the plugin's own constants switch off is still listed. Where the values come from
    # arguments or a table's rows, though, the other side would pair the wrong names.
    if not true & false & ELSEWHERE and not frame.is_on_data:
        if _reads_only_constants(frame, node.test):
            true, false = true | ELSEWHERE, false | ELSEWHERE
        elif frame.doubts_its_state:
            true = false = EVERYWHERE
    before = frame.undecided
    frame.undecided |= undecided
    ends = _branches(frame, [(true, node.body), (false, node.orelse)])
    # What follows hangs on the test only if one side has left.
    frame.undecided &= before | ~(undecided & ends[0].worlds & ends[1].worlds)


def _is_main_block(node: ast.If) -> bool:
    match node:
        case ast.If(
            ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), _, []
        ):
            return True
    return False


def _reads_only_constants(frame: Frame, test: ast.expr) -> bool:
    nodes = list(ast.walk(test))
    if frame.doubts_its_state and any(isinstance(node, ast.Subscript) for node in nodes):
        return False
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    while frame.outer and names.isdisjoint(frame.names):
        frame = frame.outer
    return frame.outer is None


def _branches(frame: Frame, branches: list[tuple[int, list[ast.stmt]]]) -> list[Branch]:
    start, ends = frame.state(), []
    for worlds, body in branches:
        frame.branch(start, start.worlds & worlds)
        execute(frame, body)
        ends.append(frame.state())
    frame.merge(ends)
    return ends


def _augment(frame: Frame, node: ast.AugAssign) -> None:
    old, more = (evaluate(frame, part) or UNKNOWN for part in (node.target, node.value))
    if isinstance(node.target, ast.Name) and not isinstance(old[0][0], Ref):
        is_counter = is_dull(old) and not isinstance(old[0][0], Table)
        frame.bind(node.target.id, UNKNOWN if is_counter else combine(node.op, old, more))
    elif isinstance(node.op, ast.Add | ast.BitOr) and isinstance(more[0][0], Table):
        calls.call_method(
            frame, old, "extend" if isinstance(node.op, ast.Add) else "update", [more]
        )


def _loop(
    frame: Frame,
    node: ast.For | ast.AsyncFor | ast.While,
    target: ast.expr | None,
    values: list[Value],
    sure: bool,
) -> None:
    # Counting is followed only where it may be walking a dotted path.
    if all(map(is_dull, values)) and not (sure and frame.caller and len(values) <= _MAX_COUNT):
        values, sure = [UNKNOWN], False
    loop = Loop(is_unrolled=values != [UNKNOWN])
    frame.loops.append(loop)
    for value in values:
        start = frame.state()
        frame.branch(start, start.worlds & cover(value))
        if target:
            assign(frame, target, value)
        execute(frame, node.body)
        skipped = Branch(start.names, start.worlds & ~cover(value) if sure else start.worlds)
        frame.merge([frame.state(), *loop.continues, skipped])
        loop.continues.clear()
    frame.loops.pop()
    execute(frame, node.orelse)
    frame.merge([frame.state(), *loop.breaks])


def _guarded(frame: Frame, handler: Handler, body: list[ast.stmt]) -> Branch:
    """Trace a body under a handler, and give the state in which the handler starts."""
    start, possible_raises = frame.state(), frame.program.possible_raises
    frame.branch(start, start.worlds)
    frame.handlers += (handler,)
    execute(frame, body)
    frame.handlers = frame.handlers[:-1]
    # Where the body did only things that are understood, it fails only for lack of a vLLM name.
    understood = frame.program.possible_raises == possible_raises and (
        handler.catches("ModuleNotFoundError") or handler.catches("AttributeError")
    )
    may_fail = handler.caught | ELSEWHERE if understood else start.worlds
    return Branch(frame.names | start.names, start.worlds & may_fail)


def _try(frame: Frame, node: ast.Try) -> None:
    start = frame.worlds
    fallbacks = (inner for clause in node.handlers for inner in clause.body)
    imports_another = any(isinstance(inner, ast.Import | ast.ImportFrom) for inner in fallbacks)
    handler = Handler(caught_names(recovering(node), frame.file.tree), imports_another)
    failed = _guarded(frame, handler, node.body)
    execute(frame, node.orelse)
    ends = [frame.state()]
    for clause in node.handlers:
        frame.branch(failed, failed.worlds)
        frame.line = clause.lineno
        evaluate(frame, clause.type)
        execute(frame, clause.body)
        ends.append(frame.state())
    frame.merge(ends)
    going, frame.worlds = frame.worlds, start
    outer, frame.is_in_finally = frame.is_in_finally, True
    execute(frame, node.finalbody)
    frame.is_in_finally = outer
    frame.worlds &= going


def _with(frame: Frame, node: ast.With | ast.AsyncWith) -> None:
    suppressed: list[ast.expr] = []
    for part in node.items:
        source = part.context_expr
        value = evaluate(frame, source)
        if isinstance(source, ast.Call) and ast.unparse(source.func).endswith("suppress"):
            suppressed += source.args
        if any(isinstance(atom, Instance) for atom in atoms_of(value)):
            calls.call_method(frame, value, "__enter__", [])
        elif not any(isinstance(atom, Const) for atom in atoms_of(value)):  # An open file stays.
            value = UNKNOWN
        if part.optional_vars:
            assign(frame, part.optional_vars, value)
    if suppressed:
        failed = _guarded(frame, Handler(caught_names(suppressed, frame.file.tree)), node.body)
        frame.merge([frame.state(), failed])
    else:
        execute(frame, node.body)


def _decorate(
    frame: Frame, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, value: Value
) -> None:
    for decorator in reversed(node.decorator_list):
        frame.line = decorator.lineno
        if isinstance(decorator, ast.Attribute) and decorator.attr in ("setter", "deleter"):
            return
        callee = evaluate(frame, decorator)
        note_call(frame, decorator, callee, CallShape(1))
        value = calls.decorate(frame, callee, value)
    frame.bind(node.name, value)


def _class(frame: Frame, node: ast.ClassDef) -> None:
    cls = ClassValue(node.name, [evaluate(frame, base) for base in node.bases], {}, frame, node)
    cls.members["__orig_bases__"] = sequence(cls.bases)
    keywords = keywords_of(frame, node)
    body = Frame(frame.program, frame.file, frame.unit, frame.worlds, frame, frame.caller, node)
    body.cls, body.undecided, body.depth, known = cls, frame.undecided, frame.depth, 0
    for statement in node.body:
        execute(body, [statement])
        new = list(body.names)[known:]
        known += len(new)
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            cls.lines |= dict.fromkeys(new, statement.lineno)
    for name, value in body.names.items():
        cls.members[name] = handed_over(
            value, Place(frame.file.path, cls.lines.get(name, node.lineno))
        )
    frame.program.classes.append(cls)
    needs = frame.program.trace.needs[node]
    needs.update([frame.file.tree], (base.node for base in cls.lineage() if base.node))
    needs.update(member for member in node.body if isinstance(member, DefNode))
    for value in body.names.values():  # Also those under an `if`, or from elsewhere.
        needs.update(atom.node for atom in atoms_of(value) if isinstance(atom, FunctionValue))
    for base in cls.lineage()[1:]:
        if base.node and not any(other in cls.lineage() for other in base.subclasses):
            base.subclasses.append(cls)
    metaclass = keywords.pop("metaclass", None)
    inherited = (base.members.get("__init_subclass__") for base in cls.lineage()[1:])
    if hook := next(filter(None, inherited), None):
        calls.call(frame, hook, [one(cls)], keywords)
    if metaclass := metaclass or cls.lookup("__metaclass__"):
        cls.members["__metaclass__"] = metaclass
        namespace = objects.members(frame, cls)
        args = [const(cls.name), sequence(cls.bases), one(namespace) if namespace else UNKNOWN]
        calls.run_metaclass(frame, metaclass, cls, args, keywords)
    _decorate(frame, node, one(cls))
