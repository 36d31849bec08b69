"""A ``match`` statement as the chain of ``if`` that it means, so that it can be a guard."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache


@lru_cache(maxsize=1024)
def as_conditions(node: ast.Match) -> list[ast.stmt]:
    """The bodies of the cases are the plugin's own nodes. The tests stand on their patterns."""
    variable = f"<subject of line {node.lineno}>"
    chain: list[ast.stmt] = []
    for case in reversed(node.cases):
        tests = _tests(case.pattern, ast.Name(variable, ast.Load()))
        tests += [case.guard] if case.guard else []
        test = ast.fix_missing_locations(ast.copy_location(_all(tests), case.pattern))
        chain = [ast.copy_location(ast.If(test, case.body, chain), test)] if tests else case.body
    store = ast.Assign([ast.Name(variable, ast.Store())], node.subject)
    return [ast.copy_location(store, node), *chain]


def tests_before(node: ast.Match, case: ast.match_case) -> Iterator[tuple[ast.expr, bool]]:
    """Those of `as_conditions` that lead to a case, each with the way that it must go."""
    chain = as_conditions(node)[1:]
    for each in node.cases[: node.cases.index(case) + 1]:
        if isinstance(branch := chain[0], ast.If) and branch.body is each.body:
            yield branch.test, each is case
            chain = branch.orelse


def _tests(pattern: ast.pattern, value: ast.expr) -> list[ast.expr]:
    """All of them hold where the value matches."""
    match pattern:
        case ast.MatchValue(wanted):
            return [ast.Compare(value, [ast.Eq()], [wanted])]
        case ast.MatchSingleton(singleton):
            return [ast.Compare(value, [ast.Is()], [ast.Constant(singleton)])]
        case ast.MatchOr(options):
            return [ast.BoolOp(ast.Or(), [_all(_tests(option, value)) for option in options])]
        case ast.MatchAs(inner, name):
            return (_tests(inner, value) if inner else []) + _capture(name, value)
        case ast.MatchSequence(items):
            return _of_sequence(items, value)
        case ast.MatchStar(name):
            return _capture(name, _open())
        case ast.MatchClass(cls, by_position, _, by_name):
            reads, parts = [cls], [*by_position, *by_name]
        case ast.MatchMapping(reads, parts):
            pass
    return [_open(*reads), *(test for part in parts for test in _tests(part, _open()))]


def _of_sequence(items: list[ast.pattern], value: ast.expr) -> list[ast.expr]:
    star = next((at for at, item in enumerate(items) if isinstance(item, ast.MatchStar)), None)
    length = ast.Call(ast.Name("len", ast.Load()), [value], [])
    how, wanted = (ast.Eq(), len(items)) if star is None else (ast.GtE(), len(items) - 1)
    tests: list[ast.expr] = [ast.Compare(length, [how], [ast.Constant(wanted)])]
    for at, item in enumerate(items):
        index = at if star is None or at < star else at - len(items)
        tests += _tests(item, ast.Subscript(value, ast.Constant(index), ast.Load()))
    return tests


def _capture(name: str | None, value: ast.expr) -> list[ast.expr]:
    """A test that binds the name, and holds."""
    if name is None:
        return []
    bound = ast.NamedExpr(ast.Name(name, ast.Store()), value)
    return [ast.Subscript(ast.Tuple([bound, ast.Constant(True)]), ast.Constant(1), ast.Load())]


def _open(*reads: ast.expr) -> ast.expr:
    """Something unknown, for which these are evaluated."""
    return ast.Call(ast.Name("<unknown>", ast.Load()), list(reads), [])


def _all(tests: list[ast.expr]) -> ast.expr:
    return ast.BoolOp(ast.And(), tests) if tests else ast.Constant(True)
