"""What a patch installs, turned from the evaluator's values into plain data."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from inspect import Signature

from vllm_compat._contacts.contact import Part, Replacement
from vllm_compat._contacts.evaluator import objects
from vllm_compat._contacts.evaluator.program import Program
from vllm_compat._contacts.evaluator.values import (
    Atom,
    ClassValue,
    FunctionValue,
    Instance,
    ModuleValue,
    Ref,
    Value,
    atoms_of,
    one,
    only,
)
from vllm_compat._contacts.evaluator.worlds import exact, in_vllm
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.sites import SAVED
from vllm_compat._declare.target import Target
from vllm_compat._resolve.flavours import flavour_of
from vllm_compat._resolve.scopes import dotted, last_name
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.signatures import CallShape, applied, signature_of
from vllm_compat._upstream.symbols import callees

NOT_KNOWN = Replacement(is_known=False)


class ReplacementReader:
    """For one patch. `original` is its target."""

    def __init__(self, program: Program, original: str) -> None:
        self._program, self._worlds = program, program.worlds
        self._original, self._saved_as = Ref(original), program.trace.saved_as[original]
        self._read: dict[tuple[FunctionValue, str | None], Part] = {}

    def read(self, value: Value, release: Release) -> tuple[Replacement, ...]:
        found: dict[object, Replacement] = {}
        for atom in map(_callable, atoms_of(value)):
            if isinstance(atom, FunctionValue | ClassValue):
                found[atom.node] = self._of_code(atom, release)
            elif isinstance(atom, Ref) and (theirs := self._of_upstream(atom, release)):
                found[atom] = theirs
        return tuple(found.values()) or (NOT_KNOWN,)

    def read_module(self, value: Value, release: Release) -> tuple[Replacement, ...]:
        """What is put into ``sys.modules``. Its functions are its parts."""
        found = []
        for atom in atoms_of(value):
            members, is_complete = self._members(atom)
            parts, classes = [], []
            for name, member in members.items():
                match [a for a in atoms_of(member) if isinstance(a, FunctionValue | ClassValue)]:
                    case [FunctionValue() as function]:
                        parts.append(replace(self._part(function, name), binding="staticmethod"))
                    case [ClassValue()]:
                        classes.append((name, self.read(member, release)[0]))
            names = frozenset(members) if is_complete and "__getattr__" not in members else None
            found.append(Replacement(tuple(parts), names=names, classes=tuple(classes)))
        return tuple(found)

    def _members(self, atom: Atom) -> tuple[dict[str, Value], bool]:
        names = self._program.names_of(atom)
        scope = self._program.scope_of(atom.module) if isinstance(atom, ModuleValue) else None
        return names, bool(names) and not (scope and scope.stars)

    def _of_upstream(self, name: Ref, release: Release) -> Replacement | None:
        if name == self._original:
            return Replacement()
        if not in_vllm(name.dotted):
            return None
        target = self._worlds.written(release, name.dotted)
        for callee in callees(release, target):
            is_class = self._worlds.find(release, name.dotted).is_a("class")
            part = Part((callee.signature,), "__init__" if is_class else None)
            return Replacement((part,), is_class, home=target)
        return None

    def _of_code(self, code: FunctionValue | ClassValue, release: Release) -> Replacement:
        if isinstance(code, FunctionValue):
            return Replacement((self._part(code, None),), home=_home(code))
        parts, here = [], exact(self._worlds.releases.index(release))
        for name in dict.fromkeys(name for cls in code.lineage() for name in cls.members):
            meanings = atoms_of(only(code.lookup(name) or (), here))
            methods = [atom for atom in meanings if isinstance(atom, FunctionValue)]
            # What other code may set later, or only for a while, leaves the class's own to judge.
            own = [method for method in methods if method.scope.cls_body] or methods
            if len({method.node for method in own}) == 1:
                parts.append(self._part(own[0], name))
        return Replacement(tuple(parts), is_class=True, home=_home(code))

    def _part(self, function: FunctionValue, member: str | None) -> Part:
        if (function, member) not in self._read:
            self._read[function, member] = self._new_part(function, member)
        return self._read[function, member]

    def _new_part(self, function: FunctionValue, member: str | None) -> Part:
        node, file = function.node, function.scope.file
        text = file.text_of(node)
        is_plain = "yield" not in text and "async" not in text  # It spares a walk of the tree.
        part = Part(
            (_signature(function),),
            member,
            flavour="sync" if function.is_decorated or is_plain else flavour_of(node),
            place=Place(file.path, node.lineno),
            text=text,
            node=node,
        )
        if function.kind == "partial" or (function.bound and not function.kind):
            part = replace(part, binding="bound")
        elif function.kind in ("staticmethod", "classmethod", "property"):
            part = replace(part, binding=function.kind)  # type: ignore[arg-type]
        return self._with_calls(part, function, {node})

    def _with_calls(self, part: Part, function: FunctionValue, seen: set[ast.AST]) -> Part:
        """Add its calls to the original, and the functions that it hands all its arguments to."""
        for call in _calls_in(function.node):
            path, shape = dotted(call.func), CallShape.of(call)
            callee = _sole_meaning(function, path)
            is_saved = len(path) > 1 and path[-1] in self._saved_as
            if (callee == self._original and len(path) == 1) or is_saved:
                if is_saved and path[0] == "self":
                    shape = shape._replace(positionals=shape.positionals + 1)
                made = Place(function.scope.file.path, call.lineno), shape
                part = replace(part, calls_to_original=(*part.calls_to_original, made))
            elif isinstance(callee, FunctionValue) and callee.node not in seen:
                added = _handed_on(function.node, call)
                if added is not None:
                    signatures = *part.signatures, applied(_signature(callee), added)
                    part = replace(part, signatures=signatures)
                    part = self._with_calls(part, callee, seen | {callee.node})
            if part.calls_to_original or _may_be_original(call, part.member):
                part = replace(part, builds_on_original=True)
        return part


def _callable(atom: Atom) -> Atom:
    """For an object of the plugin's that can be called, the method that answers."""
    methods = atom.cls.lookup("__call__") if isinstance(atom, Instance) and atom.cls else None
    for method in atoms_of(methods or ()):
        if isinstance(method, FunctionValue):
            return replace(method, kind="partial", bound=(one(atom),))
    return atom


def _calls_in(node: ast.AST) -> Iterator[ast.Call]:
    return (inner for inner in ast.walk(node) if isinstance(inner, ast.Call))


def _sole_meaning(function: FunctionValue, path: list[str]) -> Atom | None:
    """What a dotted name means where the function is defined."""
    if not path or path[0] in signature_of(function.node.args).parameters:
        return None
    scope = function.scope
    atoms = list(atoms_of(objects.below(scope, objects.load(scope, path[0]), path[1:])))
    known = [atom for atom in atoms if isinstance(atom, Ref | FunctionValue)]
    return known[0] if len(known) == 1 else None


def _may_be_original(call: ast.Call, member: str | None) -> bool:
    name, receiver = last_name(call.func), getattr(call.func, "value", None)
    if dotted(call.func):
        return bool(SAVED.search(name))
    return name == member and last_name(receiver) == "super"


def _signature(function: FunctionValue) -> Signature:
    given = CallShape(len(function.bound), tuple(name for name, _ in function.keywords))
    return applied(signature_of(function.node.args), given)


def _home(code: FunctionValue | ClassValue) -> Target | None:
    module = code.scope.file.module
    if code.scope.outer or not all(map(str.isidentifier, [*module.split("."), code.name])):
        return None
    is_unchanged = list(atoms_of(code.scope.names.get(code.name, ()))) == [code]
    return Target(module, (code.name,)) if is_unchanged else None


def _handed_on(function: ast.AST, call: ast.Call) -> CallShape | None:
    """If a call hands on all of a wrapper's arguments untouched: what it adds to them."""
    own: ast.arguments = function.args  # type: ignore[attr-defined]
    if not own.vararg or not own.kwarg or own.kwonlyargs or own.defaults:
        return None
    passed = [*(a.arg for a in (*own.posonlyargs, *own.args)), f"*{own.vararg.arg}"]
    if [ast.unparse(argument) for argument in call.args[-len(passed) :]] != passed:
        return None
    if not any(k.arg is None and dotted(k.value) == [own.kwarg.arg] for k in call.keywords):
        return None
    if any(_edited_name(node) in (own.vararg.arg, own.kwarg.arg) for node in ast.walk(function)):
        return None
    return CallShape(len(call.args) - len(passed), CallShape.of(call).keywords)


def _edited_name(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(ast.Name(name), "pop" | "update" | "setdefault"):
            return name
        case ast.Subscript(ast.Name(name), _, ast.Store() | ast.Del()):
            return name
        case ast.Name(name, ast.Store() | ast.Del()):
            return name
    return None
