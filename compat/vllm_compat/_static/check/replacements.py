"""What a patch installs, read from the pack's source: no factory is called, nothing is imported."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from vllm_compat._declare.patch import Variant
from vllm_compat._declare.target import Target
from vllm_compat._resolve import Codebase, Definition, Module
from vllm_compat._resolve.modules import find_installed
from vllm_compat._resolve.parameters import names
from vllm_compat._resolve.scopes import DefNode, dotted, last_name
from vllm_compat._static.signatures import Shape, applied, positional_names, signature_of

#: Calls that give back something which takes what their first argument takes.
_TRANSPARENT = {
    *("cache", "cached_property", "classmethod", "contextmanager", "lru_cache", "property"),
    *("staticmethod", "update_wrapper", "wraps", "inference_mode", "no_grad"),
}
_MAX_STEPS = 500


@dataclass(frozen=True)
class Frame:
    function: DefNode
    #: What its parameters were given, where that is known.
    given: Mapping[str, list[Value]] = field(default_factory=dict)


@dataclass(frozen=True)
class Value:
    """A function or class in its context. Without a node, it is the original or it is unknown."""

    module: Module | None = None
    node: DefNode | ast.Lambda | ast.ClassDef | None = None
    frames: tuple[Frame, ...] = ()
    #: What ``partial`` has passed already.
    passed: tuple[Shape, ...] = ()
    is_original: bool = False


@dataclass
class Replacement:
    """One thing that may get installed."""

    #: Its own signature, then those of the functions that it hands all its arguments to.
    signatures: list[inspect.Signature] = field(default_factory=list)
    cls: ast.ClassDef | None = None
    calls_to_original: list[ast.Call] = field(default_factory=list)
    is_async: bool = False
    is_known: bool = True


def own_code(roots: set[str]) -> Codebase:
    """These packages and any loose modules beside them, but never an installed vLLM or torch."""

    def find(name: str) -> Module | None:
        module = None if name in sys.stdlib_module_names else find_installed(name)
        if module is None or name in roots:
            return module
        is_library = name.startswith("vllm") or "-packages" in str(module.path or module.folders)
        return None if is_library else module

    return Codebase(find, lambda package: None, complete=False)


def unwrapped(implementation: Any) -> Any:
    """The function inside descriptors and decorators."""
    if isinstance(implementation, staticmethod | classmethod):
        implementation = implementation.__func__
    elif isinstance(implementation, property):
        implementation = implementation.fget
    is_plain = callable(implementation) and not inspect.ismethod(implementation)
    return inspect.unwrap(implementation) if is_plain else implementation


def locate(code: Codebase, implementation: Any) -> list[Definition]:
    """The source of a variant's function or class, given as an object or by name."""
    if isinstance(implementation, Target):
        return list(code.resolve(implementation).definitions)
    value = unwrapped(implementation)
    value = value.func if isinstance(value, functools.partial) else value
    if inspect.isclass(value):
        path = tuple(value.__qualname__.split("."))
        return list(code.resolve(Target(value.__module__, path)).definitions)
    if not inspect.isfunction(value):
        return []
    module, compiled = code.module(value.__globals__.get("__name__", "")), value.__code__
    own = (compiled.co_name, list(compiled.co_varnames[: compiled.co_argcount]))
    found = [
        Definition(Target(module.name, (value.__name__,)), module, node)
        for node in (_functions(module).get(compiled.co_firstlineno, []) if module else [])
        if module
        and (getattr(node, "name", "<lambda>"), positional_names(signature_of(node.args))) == own
    ]
    return found if len(found) == 1 else []


@functools.lru_cache(maxsize=64)
def _functions(module: Module) -> dict[int, list[DefNode | ast.Lambda]]:
    """By the line that a code object gives as its first."""
    found: dict[int, list[DefNode | ast.Lambda]] = {}
    for node in ast.walk(module.tree) if module.tree else ():
        if isinstance(node, DefNode | ast.Lambda):
            first = min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def read_replacements(code: Codebase, variant: Variant) -> list[Replacement]:
    """What a variant installs. A factory with several ``return`` statements gives several."""
    implementation, reader = variant.implementation, _Reader(code)
    is_named = isinstance(implementation, Target)
    if variant.action != "wrap" and not is_named and not inspect.isclass(implementation):
        try:
            value = unwrapped(implementation)
            is_async = inspect.iscoroutinefunction(value)
            return [Replacement([inspect.signature(value)], is_async=is_async)]
        except (TypeError, ValueError):
            return [Replacement(is_known=False)]
    values = [value for found in locate(code, implementation) for value in reader.defined(found)]
    if variant.action == "wrap":
        earlier = len(implementation.args) if isinstance(implementation, functools.partial) else 0
        given = [*[[Value()]] * earlier, [Value(is_original=True)]]
        values = [result for factory in values for result in reader.results(factory, given, {})]
    return [reader.replacement(value) for value in values or [Value()]]


class _Reader:
    """Follows names, returns and ``partial`` far enough to find the function that is meant."""

    def __init__(self, code: Codebase) -> None:
        self._code, self._steps = code, 0

    def replacement(self, value: Value) -> Replacement:
        node = value.node
        if node is None or isinstance(node, ast.ClassDef):
            return Replacement(cls=node, is_known=value.is_original or node is not None)
        found = Replacement([_signature(value)], is_async=isinstance(node, ast.AsyncFunctionDef))
        frames = (*value.frames, Frame(node)) if isinstance(node, DefNode) else value.frames
        inside = replace(value, frames=frames)
        for call in (n for n in ast.walk(node) if isinstance(n, ast.Call) and dotted(n.func)):
            self._steps = 0
            extra = _forwarded(node, call)
            is_local = any(last_name(call.func) in self._locals(f) for f in value.frames)
            callees = self._values(inside, call.func) if is_local or extra is not None else []
            if len(callees) == 1 and callees[0].is_original and not callees[0].passed:
                found.calls_to_original.append(call)
            elif len(callees) == 1 and extra is not None and isinstance(callees[0].node, DefNode):
                found.signatures.append(applied(_signature(callees[0]), extra))
        return found

    def _locals(self, frame: Frame) -> set[str]:
        return {*frame.given, *self._code.classes.scope(frame.function).names}

    def defined(self, definition: Definition) -> list[Value]:
        node = definition.node
        if isinstance(node, DefNode | ast.Lambda | ast.ClassDef):
            return [Value(definition.module, node)]
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            return self._values(Value(definition.module), node.value)
        return [Value()]

    def results(
        self, callee: Value, positional: list[list[Value]], named: dict[str, list[Value]]
    ) -> list[Value]:
        """What a function returns."""
        if not isinstance(callee.node, DefNode | ast.Lambda) or callee.passed:
            return [Value()]
        function = _as_def(callee.node)
        given = dict(zip(positional_names(signature_of(function.args)), positional, strict=False))
        inside = replace(callee, frames=(*callee.frames, Frame(function, {**given, **named})))
        returned = [value for node in _returns(function) for value in self._values(inside, node)]
        return returned or [Value()]

    def _values(self, at: Value, node: ast.expr) -> list[Value]:
        self._steps += 1
        if self._steps > _MAX_STEPS or len(at.frames) > 10 or at.module is None:
            return [Value()]
        if isinstance(node, ast.Lambda):
            return [Value(at.module, node, at.frames)]
        if isinstance(node, ast.IfExp):
            return [*self._values(at, node.body), *self._values(at, node.orelse)]
        if isinstance(node, ast.Call):
            return self._call(at, node)
        if isinstance(node, ast.Name) and (local := self._local(at, node)):
            return local
        found = self._code.meaning(at.module, node, [frame.function for frame in at.frames])
        return [v for d in found.definitions[:1] for v in self.defined(d)] or [Value()]

    def _call(self, at: Value, call: ast.Call) -> list[Value]:
        name, shape = last_name(call), Shape.of(call)
        if name in ("partial", "partialmethod") and call.args:
            # partialmethod passes its arguments after self, but their number is what counts.
            shape = shape._replace(positionals=shape.positionals - 1)
            return [replace(v, passed=(*v.passed, shape)) for v in self._values(at, call.args[0])]
        if name in _TRANSPARENT and call.args:
            return self._values(at, call.args[0])
        if name == "cast" and len(call.args) == 2:
            return self._values(at, call.args[1])
        positional = [] if shape.is_open else [self._values(at, arg) for arg in call.args]
        named = {k.arg: self._values(at, k.value) for k in call.keywords if k.arg}
        callees = self._values(at, call.func)
        return [value for callee in callees for value in self.results(callee, positional, named)]

    def _local(self, at: Value, name: ast.Name) -> list[Value]:
        for depth in range(len(at.frames), 0, -1):
            frame, here = at.frames[depth - 1], Value(at.module, frames=at.frames[:depth])
            scope = self._code.classes.scope(frame.function)
            slot = scope.get(name.id, name.lineno if depth == len(at.frames) else None)
            if slot is None and name.id in names(frame.function.args):
                return frame.given.get(name.id) or [Value()]
            if slot and slot.bindings[-1].alias:
                return []
            values: list[Value] = []
            for binding in slot.bindings if slot else ():
                if isinstance(binding.node, DefNode | ast.ClassDef):
                    values.append(replace(here, node=binding.node))
                elif value := getattr(binding.node, "value", None):
                    values += self._values(here, value)
                else:
                    values.append(Value())
            if values:
                return values
        return []


def _signature(value: Value) -> inspect.Signature:
    assert isinstance(value.node, DefNode | ast.Lambda)
    return functools.reduce(applied, value.passed, signature_of(value.node.args))


def _as_def(node: DefNode | ast.Lambda) -> DefNode:
    if not isinstance(node, ast.Lambda):
        return node
    function = ast.parse("def f(): pass").body[0]
    assert isinstance(function, DefNode)
    function.args, function.body = node.args, [ast.Return(node.body)]
    return function


def _returns(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) and child.value:
            yield child.value
        elif not isinstance(child, DefNode | ast.ClassDef | ast.expr):
            yield from _returns(child)


def _forwarded(function: DefNode | ast.Lambda, call: ast.Call) -> Shape | None:
    """If a call hands on all of a wrapper's arguments untouched: what it adds to them."""
    own = function.args
    if not own.vararg or not own.kwarg or own.kwonlyargs or own.defaults:
        return None
    passed = [*(a.arg for a in (*own.posonlyargs, *own.args)), f"*{own.vararg.arg}"]
    if not any(k.arg is None and dotted(k.value) == [own.kwarg.arg] for k in call.keywords) or (
        [ast.unparse(argument) for argument in call.args[-len(passed) :]] != passed
    ):
        return None
    for node in ast.walk(function):
        edited = node.value if isinstance(node, ast.Attribute | ast.Subscript) else node
        is_edit = getattr(node, "attr", "") in ("pop", "update", "setdefault") or isinstance(
            getattr(node, "ctx", None), ast.Store | ast.Del
        )
        if is_edit and dotted(edited) in ([own.vararg.arg], [own.kwarg.arg]):
            return None
    return Shape(len(call.args) - len(passed), Shape.of(call).keywords)
