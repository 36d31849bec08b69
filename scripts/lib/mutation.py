"""Mutation testing in one pytest session. Each mutant forks, and runs the tests that reach it."""

from __future__ import annotations

import argparse
import ast
import functools
import gc
import os
import random
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator

from lib.envs import ROOT
from vllm_compat._contacts import scene
from vllm_compat._contacts.typed import collect as typed

PACKAGE = ROOT / "compat/vllm_compat"
TESTS = ["tests/fast/rules", "tests/fast/scan/test_sites.py", "tests/fast/scan/test_verdicts.py"]
TESTS += ["tests/fast/scan/test_engine.py", "tests/fast/check/test_calls.py"]
TESTS += ["tests/fast/scan/test_guards.py"]
_TYPED = ("test_typed", "test_silent_default")
GUARDS = ("budget", "expressions", "frame", "objects", "statements", "trace", "worlds")
#: One replacement for each operator. Most of the others are equivalent, or raise at once.
_COMPARISONS = "Eq_NotEq NotEq_Eq Is_IsNot IsNot_Is Lt_LtE LtE_Lt Gt_GtE GtE_Gt"
OPERATORS = [
    *(f"ReplaceComparisonOperator_{name}" for name in _COMPARISONS.split()),
    *(f"ReplaceBinaryOperator_{name}" for name in ("Add_Sub", "Sub_Add", "BitAnd_BitOr")),
    *("ReplaceBinaryOperator_BitOr_BitAnd", "ReplaceUnaryOperator_Delete_Invert"),
    *("ReplaceUnaryOperator_Delete_Not", "AddNot", "ReplaceAndWithOr", "ReplaceOrWithAnd"),
    *("ReplaceTrueWithFalse", "ReplaceFalseWithTrue", "ReplaceContinueWithBreak"),
    *("ReplaceBreakWithContinue", "NumberReplacer", "ZeroIterationForLoop"),
]
_CPU_SECONDS_FOR_A_TEST = 10
#: A mutant that only a later test would kill counts as a survivor.
_MAX_TESTS = 250
_COLLECTORS = scene.COLLECTORS
_CACHE = type(functools.cache(print))
#: Those that are slow on purpose, or start another process.
_LEFT_OUT = "not limit and not test_every_rule and not the_runtime"


class Mutant(NamedTuple):
    file: Path
    line: int
    operator: str
    occurrence: int

    def text(self) -> str:
        operator = get_operator(f"core/{self.operator}")()
        return str(mutate_code(self.file.read_text(), operator, self.occurrence))


def mutants_of(file: Path) -> Iterator[Mutant]:
    """Those in the statements of functions. Annotations are never evaluated."""
    text = file.read_text()
    inside, annotations = set(), []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            inside.update(range(node.body[0].lineno, (node.end_lineno or 0) + 1))
        for hint in (getattr(node, "annotation", None), getattr(node, "returns", None)):
            if hint:
                start, end = (hint.lineno, hint.col_offset), (hint.end_lineno, hint.end_col_offset)
                annotations.append((start, end))
    nodes = list(ast_nodes(get_ast(text)))
    for name in OPERATORS:
        operator = get_operator(f"core/{name}")()
        starts = [start for node in nodes for start, _ in operator.mutation_positions(node)]
        for occurrence, at in enumerate(starts):
            if at[0] in inside and not any(start <= at < end for start, end in annotations):
                yield Mutant(file, at[0], name, occurrence)


def _codes(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _codes(inner)


class Mutating:
    """A pytest plugin that takes over the loop."""

    def __init__(self, groups: dict[str, list[Mutant]]) -> None:
        self.groups = groups
        self.files = {str(mutant.file) for mutants in groups.values() for mutant in mutants}
        self.reaching: dict[tuple[str, int], list[Any]] = defaultdict(list)
        self.functions: dict[str, list[FunctionType]] = defaultdict(list)
        self.lines: dict[Any, frozenset[tuple[str, int]]] = {}
        self.caches: list[Any] = []
        self.kills: Counter[Any] = Counter()

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item in session.items:
            self._record_lines(item)
        gc.unfreeze()
        for value in gc.get_objects():
            if isinstance(value, FunctionType):
                self.functions[value.__code__.co_filename].append(value)
            elif type(value) is _CACHE:
                self.caches.append(value)
        for name, mutants in self.groups.items():
            survivors = [mutant for mutant in mutants if self._survives(mutant)]
            killed = len(mutants) - len(survivors)
            print(f"{name}: {killed} of {len(mutants)} killed, {killed / len(mutants):.1%}")
        return True

    def _record_lines(self, item: Any) -> None:
        lines = set()

        def trace(frame: FrameType, event: str, _: object) -> Any:
            if frame.f_code.co_filename not in self.files:
                return None
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return trace

        sys.settrace(trace)
        has_passed = _passes(item)
        sys.settrace(None)
        if not has_passed:
            print(f"Left out, as it fails without a mutant: {item.nodeid}")
            return
        self.lines[item] = frozenset(lines)
        for line in lines:
            self.reaching[line].append(item)

    def _survives(self, mutant: Mutant) -> bool:
        items = self.reaching[str(mutant.file), mutant.line]
        if mutant.file.parent.name == "_rules" and not mutant.file.name.startswith("_"):
            # A rule is held to its own tests.
            items = [item for item in items if item.path.stem == f"test_{mutant.file.stem}"]
        items = random.Random(0).sample(items, len(items))
        # Of the tests that run the very same lines, one goes ahead of the others.
        ahead = set({self.lines[item]: item for item in items}.values())
        items.sort(key=lambda item: item not in ahead)
        items.sort(key=lambda item: (-self.kills[item], item.path.stem not in _homes(mutant)))
        # These take a few milliseconds each.
        items.sort(key=lambda item: not item.path.match("scan/test_guards.py"))
        del items[_MAX_TESTS:]
        text, (read, write) = mutant.text(), os.pipe()
        if not (child := os.fork()):
            self._try(mutant, text, items, write)
        os.close(write)
        with os.fdopen(read, "rb") as progress:
            passed = len(progress.read())
        os.waitpid(child, 0)
        if passed < len(items):
            self.kills[items[passed]] += 1
            return False
        line = text.split("\n")[mutant.line - 1].strip()
        print(f"{mutant.file.relative_to(PACKAGE)}:{mutant.line}: {line}", flush=True)
        return True

    def _try(self, mutant: Mutant, text: str, items: list[Any], progress: int) -> None:
        """In the fork: a byte for each test that passes."""
        try:
            compiled = _codes(compile(text, str(mutant.file), "exec"))
            codes = {(code.co_name, code.co_firstlineno): code for code in compiled}
            for function in self.functions[str(mutant.file)]:
                old = function.__code__
                new = codes.get((old.co_name, old.co_firstlineno), old)
                function.__code__ = new if new.co_freevars == old.co_freevars else old
            for cache in self.caches:  # They hold what the original code gave.
                if getattr(cache.__wrapped__, "__globals__", {}).get("__file__") == str(
                    mutant.file
                ):
                    cache.cache_clear()
            for item in items:
                signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_FOR_A_TEST)
                if not _passes(item):
                    break
                os.write(progress, b".")
        finally:
            os._exit(0)


def _homes(mutant: Mutant) -> tuple[str, ...]:
    """The test files that are tried first."""
    if mutant.file.parent.name == "_rules":
        return "test_shared", "test_missing", "test_signature", "test_imports", "test_reads"
    return "test_guards", "test_sites"


def _passes(item: Any) -> bool:
    # Starting the type checker takes most of a case's time, and only the typed rules need it.
    others = tuple(collect for collect in _COLLECTORS if collect is not typed.collect)
    scene.COLLECTORS = _COLLECTORS if item.path.stem.startswith(_TYPED) else others
    return not any(report.failed for report in runtestprotocol(item, log=False))


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/mutate")
    parser.add_argument("files", nargs="*", type=PACKAGE.joinpath)
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    guards = [PACKAGE / f"_contacts/evaluator/{name}.py" for name in GUARDS]
    files = {
        "rules": sorted((PACKAGE / "_rules").glob("*.py")),
        "guard evaluator": [*guards, PACKAGE / "_contacts/feature_tests.py"],
    }
    groups = {}
    for name, some in ({"given": args.files} if args.files else files).items():
        mutants = [mutant for file in some for mutant in mutants_of(file)]
        count = min(args.sample or len(mutants), len(mutants))
        print(f"{name}: {count} of {len(mutants)} mutants")
        groups[name] = sorted(random.Random(args.seed).sample(mutants, count))
    options = ["-q", "-s", "--tb=no", "--no-summary", "-p", "no:cacheprovider", "-k", _LEFT_OUT]
    return int(pytest.main([*options, *TESTS], plugins=[Mutating(groups)]))


if __name__ == "__main__":
    sys.exit(main())
