"""The values of expressions."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from vllm_compat._contacts.contact import Idiom
from vllm_compat._contacts.evaluator import calls, library, objects, paths, writes
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.trace import TracedUse
from vllm_compat._contacts.evaluator.values import (
    FALSE,
    NONE,
    TRUE,
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    FunctionValue,
    Instance,
    Method,
    Modelled,
    Ref,
    Table,
    Unknown,
    Value,
    View,
    atoms_of,
    const,
    cover,
    each,
    fold,
    handed_over,
    is_dull,
    join,
    one,
    only,
    release_worlds,
    sequence,
    text_of,
    unknown_worlds,
)
from vllm_compat._contacts.evaluator.worlds import EVERYWHERE, in_vllm
from vllm_compat._contacts.files import Place
from vllm_compat._upstream.signatures import CallShape, called_by

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_MAIN = const("__main__")
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda part, whole: part in whole,
    ast.NotIn: lambda part, whole: part not in whole,
}


def watched(frame: Frame, node: ast.expr | None) -> tuple[Value, int]:
    """The value, and the worlds in which it hangs on the release in an unknown way."""
    program = frame.program
    outer, program.undecided = program.undecided, 0
    value = evaluate(frame, node)
    undecided, program.undecided = program.undecided, outer
    return value, undecided & frame.worlds & program.worlds.exact


def evaluate(frame: Frame, node: ast.expr | None) -> Value:
    # The commonest kinds are told apart before the match, which is slow.
    if type(node) is ast.Constant:
        return const(node.value)
    if type(node) is ast.Name:
        value = objects.load(frame, node.id)
    elif type(node) is ast.Attribute:
        value = evaluate(frame, node.value)
        if value is not UNKNOWN or node.attr.startswith("__"):
            value = frame.each(value, partial(_attribute, frame, name=node.attr))
    elif type(node) is ast.Call:
        value = _call(frame, node)
    else:
        value = _evaluate(frame, node)
    if value is not UNKNOWN:
        for atom, where in value:
            if type(atom) is Const:
                frame.program.release_reads += atom.from_release
            elif type(atom) is Unknown and atom.is_undecided:
                frame.program.undecided |= where
    return value


def _note_lost_release(frame: Frame, operands: list[Value], result: Value) -> None:
    """Where the version went into a step, and nothing known came out."""
    for operand in operands:
        if operand is not UNKNOWN and (worlds := release_worlds(operand)):
            frame.program.undecided |= worlds & unknown_worlds(result)


def _evaluate(frame: Frame, node: ast.expr | None) -> Value:
    match node:
        case ast.Subscript(owner, index):
            whole, key = evaluate(frame, owner), evaluate(frame, index)
            if whole is UNKNOWN:
                return UNKNOWN
            return each(whole, lambda atom: _subscript(frame, atom, key)) or UNKNOWN
        case ast.BinOp(left, op, right):
            operands = [evaluate(frame, left), evaluate(frame, right)]
            result = combine(op, *operands)
            _note_lost_release(frame, operands, result)
            return result
        case ast.Compare():
            return _compare(frame, node)
        case ast.Tuple(parts):
            return _sequence(frame, parts, "tuple")
        case ast.List(parts) | ast.Set(parts):
            return _sequence(frame, parts, "list")
        case ast.BoolOp(op, parts):
            return _short_circuit(frame, parts, isinstance(op, ast.And))
        case ast.UnaryOp(ast.Not(), operand):
            true, false = objects.truth(frame, evaluate(frame, operand))
            return objects.either(false, true)
        case ast.UnaryOp(ast.USub(), operand):
            return fold(operator.neg, evaluate(frame, operand))
        case ast.IfExp(test, body, orelse):
            return _conditional(frame, test, body, orelse)
        case ast.JoinedStr(parts):
            values = [evaluate(frame, getattr(p, "value", p) if _is_hole(p) else p) for p in parts]
            return fold(lambda *texts: "".join(map(str, texts)), *values)
        case ast.Slice(lower, upper, None):
            return fold(slice, evaluate(frame, lower), evaluate(frame, upper))
        case ast.Dict():
            return _dict(frame, node)
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            sources = evaluate(frame, node.generators[0].iter)
            return each(sources, lambda source: _comprehension(frame, node, source))
        case ast.Lambda():
            return one(frame.program.define(frame, node))
        case ast.NamedExpr(target, source):
            frame.bind(target.id, result := evaluate(frame, source))
            return result
        case ast.Await(source):
            return evaluate(frame, source)
        case ast.Yield(source):
            frame.yields.append(
                only(_entry(frame, source or node), frame.worlds) if source else NONE
            )
        case ast.YieldFrom(source):
            frame.yields += objects.elements(frame, evaluate(frame, source))[0]
        case None:
            return NONE
        case _:  # Its value is of no use, but what it reads can be gone.
            for part in ast.iter_child_nodes(node):
                if isinstance(part, ast.expr):
                    evaluate(frame, part)
    return UNKNOWN


def _is_hole(node: ast.expr) -> bool:
    return isinstance(node, ast.FormattedValue) and node.conversion == -1 and not node.format_spec


def within(frame: Frame, worlds: int, node: ast.expr, undecided: int = 0) -> Value:
    """Evaluate one side of an expression, which runs only in these worlds."""
    before, undecided_before = frame.worlds, frame.undecided
    # One that the function's own state seems to rule out is still judged, and gives no value.
    is_doubted = not worlds and frame.doubts_its_state
    frame.worlds &= EVERYWHERE if is_doubted else worlds
    frame.undecided |= undecided
    frame.visit(node)
    value = evaluate(frame, node) if frame.worlds else ()
    frame.note_value(node, value)
    frame.worlds |= before & ~worlds
    frame.undecided = undecided_before
    return only(value, worlds)


def sides(frame: Frame, test: ast.expr) -> tuple[int, int, int]:
    """Where a test may be true, where false, and where the release decides in an unknown way."""
    value, undecided = watched(frame, test)
    frame.note_value(test, value)
    true, false = objects.truth(frame, value)
    return true, false, undecided & true & false


def _conditional(frame: Frame, test: ast.expr, body: ast.expr, orelse: ast.expr) -> Value:
    true, false, undecided = sides(frame, test)
    frame.program.undecided |= undecided
    results = within(frame, true, body, undecided), within(frame, false, orelse, undecided)
    return join(*results) or UNKNOWN


def _short_circuit(frame: Frame, parts: list[ast.expr], is_and: bool) -> Value:
    program = frame.program
    outer, program.undecided = program.undecided, 0
    results, going = [], EVERYWHERE
    for part in parts[:-1]:
        value = within(frame, going, part, program.undecided)
        true, false = objects.truth(frame, value)
        if is_and:
            results.append(only(const(False), false & going))
        else:
            kept = tuple(p for p in value if not isinstance(p[0], Const) or p[0].value)
            results.append(only(kept, true))
        going &= true if is_and else false
    results.append(within(frame, going, parts[-1], program.undecided))
    program.undecided |= outer
    return join(*results) or UNKNOWN


def _attribute(frame: Frame, atom: Atom, name: str) -> Value:
    if isinstance(atom, Ref) and in_vllm(atom.dotted):
        objects.read(frame, f"{atom.dotted}.{name}")
    if isinstance(atom, Instance) and atom.cls and name not in atom.members:
        for getter in atoms_of(atom.cls.lookup(name) or ()):
            if isinstance(getter, FunctionValue) and getter.kind == "property":
                return calls.call(frame, one(getter), [one(atom)], {})
    return objects.attribute(frame, atom, name) or UNKNOWN


def _subscript(frame: Frame, atom: Atom, key: Value) -> Value:
    if isinstance(atom, ClassValue):
        if hook := atom.lookup("__class_getitem__"):
            return calls.call(frame, hook, [one(atom), key], {})
        subscripts = {"__args__": sequence([key]), "__origin__": one(atom)}
        return one(ClassValue(atom.name, [one(atom)], subscripts, frame))
    return each(key, lambda index: objects.item(frame, atom, index))


def combine(op: ast.operator, left: Value, right: Value) -> Value:
    if isinstance(op, ast.Div) and any(map(text_of, atoms_of(right))):
        return paths.joined(left, right)

    def step(a: Atom, b: Atom) -> Value:
        if isinstance(a, Table) and isinstance(b, Table) and isinstance(op, ast.Add | ast.BitOr):
            if a.entries and is_dull(one(a)) and is_dull(one(b)):
                return one(Table(a.kind, [], open=True))
            table = Table(a.kind, [], a.open or b.open)
            for entry in (*a.entries, *b.entries):
                table.add(*entry)
            return one(table)
        if isinstance(a, Const) and isinstance(a.value, Modelled) and isinstance(b, Const):
            return a.value.combine(op, b)
        if isinstance(a, Const) and isinstance(a.value, str):
            if isinstance(op, ast.Add):
                return fold(operator.add, one(a), one(b))
            if isinstance(op, ast.Mod) and not re.search("%[^s]", a.value):
                return fold(operator.mod, one(a), one(b))
        elif isinstance(a, Const) and type(a.value) is int and isinstance(op, ast.Add | ast.Sub):
            return fold(operator.add if isinstance(op, ast.Add) else operator.sub, one(a), one(b))
        return UNKNOWN

    return UNKNOWN if left is UNKNOWN else each(left, lambda a: each(right, lambda b: step(a, b)))


def _compare(frame: Frame, node: ast.Compare) -> Value:
    values = [evaluate(frame, part) for part in (node.left, *node.comparators)]
    if values[0] == UNKNOWN:
        _note_expected(frame, node.left, values[1])
    true, false = EVERYWHERE, 0
    for op, left, right in zip(node.ops, values, values[1:], strict=False):
        if left is UNKNOWN or right is UNKNOWN or right == _MAIN:
            false = EVERYWHERE
            continue
        if isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
            _note_identity(frame, left, right)
        if isinstance(op, ast.Is | ast.IsNot):
            same = objects.truth(frame, _identical(frame, left, right))
            may, may_not = same if isinstance(op, ast.Is) else reversed(same)
        elif isinstance(op, ast.In | ast.NotIn) and (inside := _inside(frame, left, right)):
            held = objects.truth(frame, inside)
            may, may_not = held if isinstance(op, ast.In) else reversed(held)
        else:
            may, may_not = objects.truth(frame, fold(_COMPARISONS[type(op)], left, right))
        true, false = true & may, false | may_not
    result = objects.either(true, false)
    _note_lost_release(frame, values, result)
    for atom, where in values[-1]:
        if _viewed(atom):  # A feature test, as in "x" in vars(Config).
            frame.program.undecided |= where & unknown_worlds(result)
    return result


def _inside(frame: Frame, part: Value, whole: Value) -> Value | None:
    """``part in whole``, if a model of the whole answers that."""
    for atom in atoms_of(whole):
        if isinstance(atom, Const) and isinstance(atom.value, Modelled):
            return each(part, partial(atom.value.contains, frame))
        if (owner := _viewed(atom)) and len(whole) == 1 and frame.program.worlds.is_module(owner):
            return each(part, partial(objects.has, frame, Ref(owner)))
    return None


def _viewed(atom: Atom) -> str:
    """The name of vLLM's whose attributes or fields these are."""
    owner = atom.owner if isinstance(atom, View) else None
    return owner.dotted if isinstance(owner, Ref) and in_vllm(owner.dotted) else ""


def _note_expected(frame: Frame, variable: ast.expr, among: Value) -> None:
    if isinstance(variable, ast.Name) and frame.caller is None:
        for atom in atoms_of(among):
            keys = [e.key or e.value for e in atom.entries] if isinstance(atom, Table) else [among]
            for key in (key[0][0] for key in keys if key):
                if isinstance(key, Const) and str(key.value).startswith("vllm."):
                    frame.expected.setdefault(variable.id, []).append(key)


def _identical(frame: Frame, left: Value, right: Value) -> Value:
    def step(atom: Atom) -> Value:
        if isinstance(atom, Const):
            return const(one(Const(atom.value)) == right)
        return objects.either(~objects.solid(frame, atom), EVERYWHERE)

    return each(left, step) if right in (NONE, TRUE, FALSE) else UNKNOWN


def _note_identity(frame: Frame, left: Value, right: Value) -> None:
    """In a loop over all modules, ``module.name is original`` says which symbol is the target."""
    atoms = [*atoms_of(left), *atoms_of(right)]
    for name in (a.attribute for a in atoms if isinstance(a, Unknown) and a.attribute):
        for original in (a for a in atoms if isinstance(a, Ref)):
            frame.program.trace.swept[frame.unit, name] = original


def _entry(frame: Frame, node: ast.expr) -> Value:
    return handed_over(evaluate(frame, node), Place(frame.file.path, node.lineno))


def _sequence(frame: Frame, parts: list[ast.expr], kind: Literal["tuple", "list"]) -> Value:
    table = Table(kind, [])
    for part in parts:
        if isinstance(part, ast.Starred):
            values, sure = objects.elements(frame, evaluate(frame, part.value))
            table.open |= not sure
        else:
            values = [_entry(frame, part)]
        for value in values:
            table.add(None, value)
    return one(table)


def _dict(frame: Frame, node: ast.Dict) -> Value:
    table = Table("dict", [])
    for key, value in zip(node.keys, node.values, strict=True):
        if key is not None:
            table.add(_entry(frame, key), _entry(frame, value))
            continue
        for atom in atoms_of(evaluate(frame, value)):
            other = objects.table_of(frame, atom)
            table.open |= other is None or other.open
            for entry in other.entries if other else ():
                table.add(*entry)
    return one(table)


def _comprehension(frame: Frame, node: _Comprehension, source: Atom) -> Value:
    table = Table("dict" if isinstance(node, ast.DictComp) else "list", [])

    def loop(clauses: Sequence[ast.comprehension], over: Value) -> None:
        values, sure = objects.elements(frame, over)
        table.open |= not sure
        worlds = frame.worlds
        for value in values:
            frame.program.spend()
            frame.worlds = worlds & cover(value)
            assign(frame, clauses[0].target, value)
            for test in clauses[0].ifs:
                true, false = objects.truth(frame, evaluate(frame, test))
                table.open |= bool(true & false & frame.worlds)
                frame.worlds &= true
            if frame.worlds and len(clauses) > 1:
                loop(clauses[1:], evaluate(frame, clauses[1].iter))
            elif frame.worlds and isinstance(node, ast.DictComp):
                table.add(within(frame, frame.worlds, node.key), evaluate(frame, node.value))
            elif frame.worlds and not isinstance(node, ast.DictComp):
                table.add(None, within(frame, frame.worlds, node.elt))

    start = frame.state()
    frame.branch(start, start.worlds)
    loop(node.generators, one(source))
    frame.names, frame.worlds = start
    return one(table)


def _call(frame: Frame, node: ast.Call) -> Value:
    callee = evaluate(frame, node.func)
    args: list[Value] = []
    for arg in node.args:
        if isinstance(arg, ast.Starred):
            args += objects.elements(frame, evaluate(frame, arg.value))[0]
        else:
            args.append(evaluate(frame, arg))
    keywords = keywords_of(frame, node)
    if args[:1] == [UNKNOWN] and callee and isinstance(method := callee[0][0], Method):
        _note_expected(frame, node.args[0], one(method.receiver))
    if _is_foreign(callee) and all(map(_is_idle, (*args, *keywords.values()))):
        frame.program.possible_raises += 1
        return UNKNOWN
    line, frame.line = frame.line, node.lineno
    named, shape = called_by(node)
    note_call(frame, named, callee if named is node.func else args[0], shape)
    result = calls.call(frame, callee, args, keywords, node)
    _note_lost_release(frame, [callee, *args, *keywords.values()], result)
    frame.line = line
    return result


def keywords_of(frame: Frame, node: ast.Call | ast.ClassDef) -> dict[str, Value]:
    keywords: dict[str, Value] = {}
    for keyword in node.keywords:
        value = evaluate(frame, keyword.value)
        if keyword.arg:
            keywords[keyword.arg] = value
        else:
            keywords |= calls.unpacked(frame, value)
    return keywords


def _is_foreign(callee: Value) -> bool:
    """Most calls are of a tensor's method or of torch, and can be neither followed nor judged."""
    if callee is UNKNOWN or len(callee) != 1 or callee[0][1] != EVERYWHERE:
        return callee is UNKNOWN
    return type(atom := callee[0][0]) is Ref and not library.may_know(atom.dotted)


def _is_idle(value: Value) -> bool:
    """Whether it names nothing of vLLM's, and does not come from its version."""
    for atom, _ in () if value is UNKNOWN else value:
        if type(atom) is Const:
            if atom.from_release or (type(atom.value) is str and atom.value.startswith("vllm")):
                return False
        elif type(atom) is not Unknown and (type(atom) is not Ref or in_vllm(atom.dotted)):
            return False
    return True


def note_call(frame: Frame, named: ast.expr, callee: Value, shape: CallShape) -> None:
    """A call that is spelled with a name of vLLM's. A variable could hold any of several."""
    for atom, where in callee:
        if not (isinstance(atom, Ref) and in_vllm(atom.dotted)):
            continue
        known = where & frame.program.worlds.exact
        is_sole = not any(other != atom and there & known for other, there in callee)
        if is_sole and not frame.catches("TypeError") and not _may_be_unbound(frame, named, atom):
            use = TracedUse(frame.place, atom.dotted, frame.unit, shape)
            frame.program.trace.uses[use] |= frame.marked_in(where)


def assign(frame: Frame, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name(name):
            frame.bind(name, value)
        case ast.Attribute(owner, name):
            writes.set_attribute(
                frame, evaluate(frame, owner), const(name), value, Idiom.ASSIGN, target
            )
        case ast.Subscript(owner, index):
            writes.set_item(frame, evaluate(frame, owner), evaluate(frame, index), value, target)
        case ast.Tuple(parts) | ast.List(parts):
            stars = [i for i, part in enumerate(parts) if isinstance(part, ast.Starred)]
            for i, part in enumerate(parts):
                if isinstance(part, ast.Starred):
                    rest = Const(slice(i, i + 1 - len(parts) or None))
                    assign(frame, part.value, _part(frame, value, rest))
                else:
                    position = i - len(parts) if stars and i > stars[0] else i
                    assign(frame, part, _part(frame, value, Const(position)))


def _part(frame: Frame, value: Value, index: Const) -> Value:
    def step(atom: Atom) -> Value:
        return objects.item(frame, objects.table_of(frame, atom) or atom, index)

    return each(value, step) or UNKNOWN


def _may_be_unbound(frame: Frame, named: ast.expr, callee: Ref) -> bool:
    """A variable may hold a class method's ``__func__``, which is given the class by hand."""
    worlds = frame.program.worlds
    if not isinstance(named, ast.Name) or callee.dotted.endswith(f".{named.id}"):
        return False
    return "classmethod" in worlds.find(worlds.releases[0], callee.dotted).decorators
