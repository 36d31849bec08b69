"""Which calls are worth following. Most of a plugin is models and kernels, which patch nothing.

Nothing here goes by a function's name, size or text: its arguments and its own trace decide.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.values import (
    UNDECIDED,
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    FunctionValue,
    Instance,
    ModuleValue,
    Ref,
    Table,
    Unknown,
    Value,
    release_worlds,
)
from vllm_compat._contacts.evaluator.worlds import in_vllm

MAX_DEPTH = 40
#: A function with unknown arguments is dropped after this many calls in vain.
_PATIENCE = 3
_SAMPLE = 50


def _contents(values: Iterable[Value], depth: int = 0) -> Iterator[Atom]:
    for value in values:
        for atom, _ in value:
            yield atom
            if isinstance(atom, Table) and depth < 3:
                parts = (part for entry in atom.entries[:_SAMPLE] for part in entry if part)
                yield from _contents(parts, depth + 1)
            elif isinstance(atom, Instance) and atom.is_traced and depth < 3:
                yield from _contents(atom.members.values(), depth + 1)


def names_vllm(values: Iterable[Value]) -> bool:
    for atom in _contents(values):
        match atom:
            case Ref(text) | Const(str(text)) if in_vllm(text):
                return True
    return False


def holds_code(values: Iterable[Value]) -> bool:
    for atom in _contents(values):
        if isinstance(atom, FunctionValue | ClassValue | ModuleValue):
            return True
        if isinstance(atom, Unknown) and atom.kind:
            return True
    return False


def tells_something(result: Value) -> bool:
    """Whether a result differs by release, or could lead to a target or a replacement."""
    if len({where for _, where in result}) > 1:
        return True
    is_outside = any(isinstance(atom, Ref) for atom, _ in result)
    return is_outside or names_vllm([result]) or holds_code([result])


class CallBudget:
    def __init__(self) -> None:
        self._in_vain: Counter[ast.AST] = Counter()
        #: What calls with plain arguments gave, and whether they might have raised.
        self._results: dict[object, tuple[Value, bool]] = {}

    def forget(self) -> None:
        """The plugin's tables have been filled since, so a call may now give something else."""
        self._results.clear()
        self._in_vain.clear()

    def follow(
        self,
        frame: Frame,
        function: FunctionValue,
        args: list[Value],
        keywords: dict[str, Value],
        trace: Callable[[], Value],
    ) -> Value:
        """The result of a call, for which `trace` is run only if that can tell something new."""
        program, given = frame.program, [*args, *keywords.values()]
        key = None
        if not frame.handlers and not function.scope.caller and all(map(_is_plain, given)):
            key = function.node, frame.worlds, tuple(keywords), tuple(map(_hashable, given))
        if key in self._results:
            result, may_raise = self._results[key]
            program.possible_raises += may_raise
            return result
        is_recursive = sum(caller.node is function.node for caller in frame.stack()) > 1
        if is_recursive or not self._is_promising(frame, function, given):
            program.possible_raises += 1
            return UNKNOWN
        if frame.depth >= MAX_DEPTH:
            program.possible_raises += 1
            program.note_gap(frame, f"helpers call each other over {MAX_DEPTH} deep")
            return UNDECIDED
        written, raises_before = len(program.trace.writes), program.possible_raises
        result = trace()
        # Writes that do not depend on the arguments are found when the function is traced alone.
        has_written = bool(given) and len(program.trace.writes) > written
        if key and _is_plain(result) and not has_written:
            self._results[key] = result, program.possible_raises != raises_before
        if has_written or tells_something(result):
            self._in_vain[function.node] = 0
        else:
            self._in_vain[function.node] += 1
        return result

    def _is_promising(self, frame: Frame, function: FunctionValue, given: list[Value]) -> bool:
        is_closure = function.scope.caller is not None
        if names_vllm(given) or (is_closure and names_vllm(function.scope.names.values())):
            return True
        if any(map(release_worlds, given)) or all(map(_is_known, given)):
            return True
        if frame.program.is_importing or frame.program.is_telling(frame, function):
            return True
        return self._in_vain[function.node] < _PATIENCE and (is_closure or holds_code(given))


def _is_known(value: Value) -> bool:
    for atom, _ in value:
        if isinstance(atom, Unknown) or (isinstance(atom, Instance) and not atom.is_traced):
            return False
    return True


def _is_plain(value: Value) -> bool:
    for atom, _ in value:
        is_idle_object = isinstance(atom, Instance) and not atom.is_traced
        if not (is_idle_object or isinstance(atom, Unknown | Ref | Const)):
            return False
    return True


def _hashable(value: Value) -> object:
    return tuple((repr(a.value) if isinstance(a, Const) else a, where) for a, where in value)
