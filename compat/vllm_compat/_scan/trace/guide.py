"""Which calls are worth following. Most of a plugin is models and kernels, which patch nothing."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from vllm_compat._scan.trace.frame import Frame
from vllm_compat._scan.trace.values import (
    UNKNOWN,
    Atom,
    Class,
    Const,
    Function,
    Instance,
    Module,
    Ref,
    Table,
    Unknown,
    Value,
)
from vllm_compat._scan.trace.worlds import in_vllm

MAX_DEPTH = 10
_MAX_DEPTH_FOR_A_VALUE = 4
#: A function that is not given anything of vLLM's is dropped after this many calls in vain.
_PATIENCE = 3
_SHORT = 15
_SAMPLE = 50
#: A long function without these returns nothing that a patch site or a version guard could use.
_REFLECTIVE = re.compile(
    r"\bvllm[.\s]|[vV]ersion|VERSION|import_module|sys\.modules|\bsetattr\b|\n\s+(def|class) "
)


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
    return any(
        isinstance(atom, Function | Class | Module) or (isinstance(atom, Unknown) and atom.kind)
        for atom in _contents(values)
    )


class Guide:
    def __init__(self) -> None:
        self._matches: dict[tuple[ast.AST, re.Pattern[str]], bool] = {}
        self._in_vain: Counter[ast.AST] = Counter()
        #: What calls with plain arguments gave, and whether they might have raised.
        self._results: dict[object, tuple[Value, bool]] = {}

    def forget(self) -> None:
        """The plugin's tables have been filled since, so a call may now give something else."""
        self._results.clear()
        self._in_vain.clear()

    def matches(self, function: Function, pattern: re.Pattern[str]) -> bool:
        key = function.node, pattern
        if key not in self._matches:
            self._matches[key] = bool(pattern.search(function.scope.file.text_of(function.node)))
        return self._matches[key]

    def follow(
        self,
        frame: Frame,
        function: Function,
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
            result, doubts = self._results[key]
            program.doubts += doubts
            return result
        if not self._is_promising(frame, function, given):
            program.doubts += 1
            return UNKNOWN
        writes, doubts_before = program.log.writes, program.doubts
        written = len(writes)
        result = trace()
        # Writes that do not depend on the arguments are found when the function is traced alone.
        has_written = bool(given) and len(writes) > written
        if key and _is_plain(result) and not has_written:
            self._results[key] = result, program.doubts != doubts_before
        varies = len({where for _, where in result}) > 1
        if not (varies or has_written or _is_useful(result)):
            self._in_vain[function.node] += 1
        return result

    def _is_promising(self, frame: Frame, function: Function, given: list[Value]) -> bool:
        stack, node = list(frame.stack()), function.node
        if len(stack) > MAX_DEPTH or sum(caller.node is node for caller in stack) > 1:
            return False
        enclosing = function.scope.names.values() if function.scope.outer else ()
        if names_vllm(given) or (function.scope.caller and names_vllm(enclosing)):
            return True
        if self._in_vain[node] >= _PATIENCE and "version" not in function.name.lower():
            return False
        if function.scope.caller or holds_code(given):
            return True
        if len(stack) > _MAX_DEPTH_FOR_A_VALUE:
            return False
        is_short = (node.end_lineno or 0) - node.lineno < _SHORT
        return (is_short and UNKNOWN not in given) or self.matches(function, _REFLECTIVE)


def _is_useful(result: Value) -> bool:
    is_outside = any(isinstance(atom, Ref) for atom, _ in result)
    return is_outside or names_vllm([result]) or holds_code([result])


def _is_plain(value: Value) -> bool:
    return all(
        isinstance(atom, Unknown | Ref | Const)
        or (isinstance(atom, Instance) and not atom.is_traced)
        for atom, _ in value
    )


def _hashable(value: Value) -> object:
    return tuple((repr(a.value) if isinstance(a, Const) else a, where) for a, where in value)
