"""Giving the functions of a module that has already run the bodies of another text.

Each function object stays, with its closure, its decorators and all that refers to it. Only its
code changes. The whole module is compiled, so names, ``super()`` and line numbers come out right.
"""

from __future__ import annotations

import ast
import functools
import gc
import inspect
import re
import sys
import textwrap
import warnings
from collections.abc import Iterator
from itertools import compress
from types import CodeType, FunctionType
from typing import Any

from vllm_compat._resolve.outline import Outline
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._runtime.building import Refusal

_LRU_CACHE = type(functools.lru_cache(len))
_CLASS = "__class__"


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def _functions(
    node: ast.AST, classes: tuple[str, ...] = ()
) -> Iterator[tuple[DefNode, tuple[str, ...]]]:
    """Each function that lies in no other, with the classes around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, DefNode):
            yield child, classes
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, (*classes, child.name))
        elif not isinstance(child, ast.expr):
            yield from _functions(child, classes)


@functools.lru_cache(maxsize=64)
def _what_ran(text: str) -> str:
    return Outline(text).without_bodies(text)


def only_bodies_differ(one: str | None, other: str | None) -> bool:
    if one is None or other is None:
        return one is other
    if _what_ran(one) == _what_ran(other):
        return True
    trees = _parse(one), _parse(other)  # Comments and spacing may be all that differs.
    for function, _ in (*_functions(trees[0]), *_functions(trees[1])):
        function.body = []
    return ast.dump(trees[0]) == ast.dump(trees[1])


def _inner(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _pairs(old: CodeType, new: CodeType) -> Iterator[tuple[CodeType, CodeType | None]]:
    """All the code inside `old`, each with its counterpart: the next one of the same name."""
    others: dict[str, list[CodeType]] = {}
    for code in _inner(new):
        others.setdefault(code.co_name, []).append(code)
    names = [code.co_name for code in _inner(old)]
    ambiguous = {name for name in others if len(others[name]) != names.count(name)}
    for code in _inner(old):
        candidates = others.get(code.co_name, [])
        if code.co_name in ambiguous:
            candidates = [other for other in candidates if _does_the_same(code, other)]
        counterpart = candidates.pop(0) if candidates else None
        yield code, counterpart
        if counterpart:
            yield from _pairs(code, counterpart)
        else:
            yield from ((lost, None) for lost, _ in _pairs(code, code))


def _does_the_same(one: CodeType, other: CodeType) -> bool:
    def essence(code: CodeType) -> object:
        constants = [essence(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
        return code.co_code, code.co_names, code.co_varnames, constants

    return essence(one) == essence(other)


def _parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


class Objects:
    """What a swap has to reach, from one pass over the heap for any number of modules."""

    def __init__(self) -> None:
        was_frozen = gc.get_freeze_count() > 1000  # Python itself may start with a few.
        if was_frozen:
            gc.unfreeze()
        everything = gc.get_objects()
        if was_frozen:
            gc.freeze()
        kernel = getattr(sys.modules.get("triton.runtime.jit"), "JITFunction", None)
        kernels = [kernel, *kernel.__subclasses__()] if kernel else []
        kinds = set(map(id, [FunctionType, _LRU_CACHE, *kernels]))
        self.functions: dict[str, list[FunctionType]] = {}
        self.caches: list[Any] = []
        self.kernels: list[Any] = []
        for value in compress(everything, map(kinds.__contains__, map(id, map(type, everything)))):
            if type(value) is FunctionType:
                self.functions.setdefault(value.__code__.co_filename, []).append(value)
            else:
                (self.caches if type(value) is _LRU_CACHE else self.kernels).append(value)


class Swap:
    """Worked out, and refused, before anything changes. `only_bodies_differ` has to hold."""

    def __init__(
        self, namespace: dict[str, Any], old: CodeType, new: CodeType, text: str, objects: Objects
    ) -> None:
        self._namespace, self._objects, self._text = namespace, objects, text
        #: The globals that stand in for a ``__class__`` cell that a method was made without.
        self._classes: dict[str, object] = {}
        self.code = self._with_the_same_cells(old, new)
        counterparts = dict(_pairs(old, self.code))
        self._changed = {
            code.co_name
            for code, other in counterparts.items()
            if code.co_flags & inspect.CO_OPTIMIZED and not (other and _does_the_same(code, other))
        }
        self._moves: list[tuple[FunctionType, CodeType]] = []
        for function in objects.functions.get(old.co_filename, ()):
            if function.__globals__ is namespace:
                self._plan(function, counterparts)

    def _plan(self, function: FunctionType, counterparts: dict[CodeType, CodeType | None]) -> None:
        code = function.__code__
        new = counterparts.get(code)
        if new and new.co_freevars == code.co_freevars and _parameters(new) == _parameters(code):
            self._moves.append((function, new))
        elif code in counterparts:
            raise Refusal(
                f"{function.__qualname__} was made before, and the edit changes its parameters or "
                "what it takes from around it"
            )
        elif code.co_name in self._changed and function not in _interpreted().values():
            raise Refusal(f"the {function.__qualname__} that is loaded is not the one in the file")

    def _with_the_same_cells(self, old: CodeType, code: CodeType) -> CodeType:
        """Make each method have a ``__class__`` cell just where it had one."""
        differing = {}
        for before, after in _pairs(old, code):
            if after and (_CLASS in before.co_freevars) != (_CLASS in after.co_freevars):
                differing[after.co_name, after.co_firstlineno] = _CLASS in before.co_freevars
        if not differing:
            return code
        tree = _parse(self._text)
        for function, classes in _functions(tree):
            first_line = min(node.lineno for node in (function, *function.decorator_list))
            has_cell = differing.get((function.name, first_line))
            if has_cell:
                unused = ast.If(ast.Constant(False), [ast.Expr(ast.Name(_CLASS, ast.Load()))], [])
                function.body.append(ast.copy_location(unused, function.body[-1]))
            elif has_cell is not None:
                self._spell_out_super(function, classes)
        ast.fix_missing_locations(tree)
        return compile(tree, old.co_filename, "exec", dont_inherit=True)

    def _spell_out_super(self, method: DefNode, classes: tuple[str, ...]) -> None:
        owner: Any = self._namespace.get(classes[0]) if classes else None
        for name in classes[1:]:
            owner = getattr(owner, name, None)
        # The name may by now stand for another package's subclass.
        home = self._namespace["__name__"], ".".join(classes)
        bases = getattr(owner, "__mro__", ())
        owner = next((c for c in bases if (c.__module__, c.__qualname__) == home), None)
        parameters = [*method.args.posonlyargs, *method.args.args]
        if owner is None or not parameters:
            raise Refusal(f"the edit adds super() to {method.name}, whose class cannot be found")
        alias = f"_vllm_compat_{'_'.join(classes)}"
        self._classes.update({alias: owner, "_vllm_compat_super": super})
        for node in ast.walk(method):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super":
                own = [ast.Name(name, ast.Load()) for name in (alias, parameters[0].arg)]
                node.args = node.args or [*own]
            elif isinstance(node, ast.Name) and node.id in ("super", _CLASS):
                node.id = alias if node.id == _CLASS else "_vllm_compat_super"

    def commit(self) -> None:
        """Call it once the new text is what `inspect` reads."""
        self._namespace.update(self._classes)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A function may have become a generator.
            for function, code in self._moves:
                function.__code__ = code
        changed = {f for f, code in self._moves if code.co_name in self._changed}
        for cache in self._objects.caches:
            inner = cache
            while type(inner) in (_LRU_CACHE, FunctionType) and inner not in changed:
                inner = vars(inner).get("__wrapped__")
            if type(inner) is FunctionType:
                cache.cache_clear()
        for function in changed:
            _interpreted().pop(function, None)
        self._refresh_kernels(changed)

    def _refresh_kernels(self, changed: set[FunctionType]) -> None:
        """Triton reads a kernel's source once, and keys each kernel by those that it calls."""
        kernels = self._objects.kernels
        edited = [kernel for kernel in kernels if kernel.fn in changed]
        for kernel in edited:
            kernel.raw_src, kernel.starting_line_number = inspect.getsourcelines(kernel.fn)
            source = "\n" + textwrap.dedent("".join(kernel.raw_src))
            source = source[source.index("\ndef ") + 1 :]
            vars(kernel)["_src" if "_src" in vars(kernel) else "src"] = source
        for kernel in kernels if edited else ():
            kernel.hash = None
            for name in ("device_caches", "cache"):
                vars(kernel).get(name, {}).clear()

    def cautions(self) -> Iterator[str]:
        """What the old bodies have already done, or are still doing."""
        used = re.findall(r"(?<!def )\b(\w+)\(|@(\w+)", _what_ran(self._text))
        for name in sorted(self._changed.intersection(map("".join, used))):
            yield f"{name} already ran unedited, when its module was imported"
        frame: Any = sys._getframe()
        while frame is not None:
            if frame.f_globals is self._namespace and frame.f_code.co_name in self._changed:
                yield f"{frame.f_code.co_name} is running, and that call is unedited"
            frame = frame.f_back


def _interpreted() -> dict[object, object]:
    """The functions that Triton's interpreter has made from kernels' source."""
    module = sys.modules.get("triton.runtime.interpreter")
    return getattr(getattr(module, "InterpretedFunction", None), "rewritten_fn", {})
