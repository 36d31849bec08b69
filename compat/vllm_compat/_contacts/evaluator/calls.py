"""Calls: following the plugin's own functions and classes, with their arguments bound."""

from __future__ import annotations

import ast
from functools import partial

from vllm_compat._contacts.evaluator import library, objects, suspects
from vllm_compat._contacts.evaluator.budget import holds_code, names_vllm
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.values import (
    NONE,
    UNDECIDED,
    UNKNOWN,
    Atom,
    ClassValue,
    FunctionValue,
    Instance,
    Method,
    Ref,
    Table,
    TableItem,
    Value,
    atoms_of,
    const,
    each,
    handed_over,
    join,
    one,
    only,
    sequence,
    text_of,
)

Keywords = dict[str, Value]
_STEPS_OF_A_CALL = 10
#: What these say about one of vLLM's objects depends on the release.
_REFLECTION = ("inspect.", "dataclasses.fields", "typing.get_type_hints")


def call(
    frame: Frame, callee: Value, args: list[Value], keywords: Keywords, node: ast.Call | None = None
) -> Value:
    return frame.each(callee, lambda atom: _call(frame, atom, args, keywords, node)) or UNKNOWN


def call_method(frame: Frame, receiver: Value, name: str, args: list[Value]) -> Value:
    return call(frame, each(receiver, lambda a: objects.attribute(frame, a, name)), args, {})


def _call(
    frame: Frame, atom: Atom, args: list[Value], keywords: Keywords, node: ast.Call | None
) -> Value:
    match atom:
        case FunctionValue():
            result = _follow(frame, atom, args, keywords)
        case ClassValue():
            result = _instantiate(frame, atom, args, keywords)
        case Instance(ClassValue() as cls) if method := cls.lookup("__call__"):
            return call(frame, method, [one(atom), *args], keywords)
        case Ref(dotted):
            if (modelled := library.call(frame, dotted, args, keywords, node)) is not None:
                return modelled
            frame.program.possible_raises += 1
            looks_into_vllm = dotted.startswith(_REFLECTION) and names_vllm(args)
            result = UNDECIDED if looks_into_vllm else UNKNOWN
        case Method(receiver, name):
            return library.call_method(frame, receiver, name, args, keywords, node)
        case _:
            frame.program.possible_raises += 1
            result = UNKNOWN
    if node and frame.caller is None:
        suspects.note_call(frame, node, [*args, *keywords.values()])
    return result


def decorate(frame: Frame, decorator: Value, value: Value) -> Value:
    """A decorator that is not understood is taken to keep what it decorates."""
    suspects.note_decorated(frame, value)
    result = call(frame, decorator, [value], {})
    known = tuple(pair for pair in result if isinstance(pair[0], FunctionValue | ClassValue))
    return known if len(known) == len(result) else value


def unpacked(frame: Frame, value: Value) -> Keywords:
    """The keywords in ``**value``. The key "**" says that there may be others."""
    found = {}
    for atom in atoms_of(value):
        table = objects.table_of(frame, atom)
        if table is None or table.open:
            found["**"] = UNKNOWN
        for key, entry in table.entries if table else ():
            found[(key and text_of(key[0][0])) or "**"] = entry
    return found


def _follow(frame: Frame, function: FunctionValue, args: list[Value], keywords: Keywords) -> Value:
    args, keywords = [*function.bound, *args], dict(function.keywords) | keywords
    frame.program.trace.needs[frame.own_unit].add(function.node)
    trace = partial(_trace_call, frame, function, args, keywords)
    return frame.program.budget.follow(frame, function, args, keywords, trace)


def _trace_call(
    frame: Frame, function: FunctionValue, args: list[Value], keywords: Keywords
) -> Value:
    frame.program.spend(_STEPS_OF_A_CALL)
    inner = enter(function, frame.unit, frame.worlds, frame)
    inner.handlers, inner.undecided, inner.depth = frame.handlers, frame.undecided, frame.depth + 1
    args = [handed_over(value, frame.place) for value in args]
    _bind(inner, function, args, {k: handed_over(v, frame.place) for k, v in keywords.items()})
    undecided = frame.program.undecided
    frame.program.run_body(inner, function.node)
    frame.program.undecided = undecided  # Only what comes back counts.
    return result_of(inner)


def result_of(frame: Frame) -> Value:
    if frame.yields:
        return sequence(frame.yields, "list")
    return join(*frame.returns, only(NONE, frame.worlds))


def enter(function: FunctionValue, unit: ast.AST, worlds: int, caller: Frame | None) -> Frame:
    scope = outer = function.scope
    while outer.cls_body and outer.outer:  # Methods do not see class scope.
        outer = outer.outer
    node = function.node
    inner = Frame(scope.program, scope.file, unit, worlds, outer, caller, node, line=node.lineno)
    inner.cls = scope.cls
    return inner


def _bind(inner: Frame, function: FunctionValue, args: list[Value], keywords: Keywords) -> None:
    spec = function.node.args
    positional = [*spec.posonlyargs, *spec.args]
    defaults = dict(zip(reversed(positional), reversed(spec.defaults), strict=False))
    defaults |= {arg: d for arg, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d}
    given = dict(zip((arg.arg for arg in positional), args, strict=False))
    more = "**" in keywords
    bound = {}
    for arg in (*positional, *spec.kwonlyargs):
        value = given.get(arg.arg) or keywords.pop(arg.arg, None)
        if value is None and arg in defaults:
            value = inner.program.default_of(function, defaults[arg])
            value = join(value, UNKNOWN) if more else value
        bound[arg.arg] = value or UNKNOWN
    if spec.vararg:
        bound[spec.vararg.arg] = sequence(args[len(positional) :])
    if spec.kwarg:
        origin = inner.caller.place if inner.caller else None
        entries = [TableItem(const(key, origin), v) for key, v in keywords.items() if key != "**"]
        bound[spec.kwarg.arg] = one(Table("dict", entries, open=more))
    inner.names = bound


def _instantiate(frame: Frame, cls: ClassValue, args: list[Value], keywords: Keywords) -> Value:
    values = [*args, *keywords.values()]
    traced = names_vllm(values) or holds_code(values)
    instance = Instance(cls, is_traced=traced)
    if names_vllm(values):
        frame.program.instances.append((instance, frame.unit, frame.worlds))
    if init := cls.lookup("__init__"):
        if traced or not (args or keywords):
            call(frame, init, [one(instance), *args], keywords)
        return one(instance)
    instance.fields = tuple(
        node.target.id
        for base in reversed(cls.lineage())
        for node in (base.node.body if base.node else ())
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
    ) or tuple(text_of(name[0][0]) or "" for name in _declared_fields(frame, cls))
    given = dict(zip(instance.fields, args, strict=False)) | keywords
    instance.members |= {name: handed_over(value, frame.place) for name, value in given.items()}
    if traced and cls.lookup("__post_init__"):
        call_method(frame, one(instance), "__post_init__", [])
    return one(instance)


def _declared_fields(frame: Frame, cls: ClassValue) -> list[Value]:
    fields = cls.lookup("_fields")
    return objects.elements(frame, fields)[0] if fields else []


def run_metaclass(
    frame: Frame, metaclass: Value, cls: ClassValue, args: list[Value], keywords: Keywords
) -> None:
    for atom in atoms_of(metaclass):
        if isinstance(atom, FunctionValue):
            call(frame, one(atom), args, keywords)
        elif isinstance(atom, ClassValue):
            for name, first in ("__new__", atom), ("__init__", cls):
                if method := atom.lookup(name):
                    call(frame, method, [one(first), *args], keywords)
