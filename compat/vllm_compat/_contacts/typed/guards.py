"""Code that asks an object what it has before it acts. The evaluator cannot, as it has no types."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.feature_tests import tested_attributes, tried_first
from vllm_compat._contacts.typed.calls import binds
from vllm_compat._contacts.typed.differences import Difference, How
from vllm_compat._contacts.typed.model import is_another_thing
from vllm_compat._contacts.typed.outline import statements
from vllm_compat._contacts.typed.sides import Pair
from vllm_compat._contacts.typed.spans import class_around, end_of, function_around
from vllm_compat._resolve.scopes import dotted, last_name

_REFLECTION = {"signature", "getfullargspec", "fields", "co_varnames", "__dataclass_fields__"}
_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)


def is_question(call: ast.Call) -> bool:
    return last_name(call) == "hasattr" or (last_name(call) == "getattr" and len(call.args) > 2)


def is_guarded(pair: Pair, difference: Difference) -> bool:
    """Whether it stands behind a test that can tell the two releases apart."""
    path = pair.draft.nodes_around(difference.start, difference.end)
    scope, cls = function_around(path) or pair.draft.file.tree, class_around(path)
    callee = path[-1].func if isinstance(path[-1], ast.Call) else None
    for call in tried_first(pair.draft.file, difference.start.line, last_name(callee)):
        if binds(pair.target, pair.draft, call):
            return True
    for test in _tests_before(path, difference):
        for node in _with_their_values(test, scope, cls):
            if callee and _looks_at(node, callee):
                return True
            if isinstance(node, ast.Name | ast.Attribute) and last_name(node) in _REFLECTION:
                return True
            if _asks_for(node, difference.symbol.name):
                return True
            if isinstance(node, ast.Call) and _tells_apart(pair, node, difference):
                return True
    return False


def _looks_at(test: ast.AST, callee: ast.expr) -> bool:
    """As ``supports_kw(runner.load, "name")`` does."""
    given = test.args if isinstance(test, ast.Call) and last_name(test) != "isinstance" else ()
    return bool(dotted(callee)) and dotted(callee) in map(dotted, given) and len(given) > 1


def _asks_for(test: ast.AST, name: str) -> bool:
    """With ``hasattr``, ``dir`` and the like, or with a helper of the plugin's."""
    match test:
        case ast.Call(_, [_, ast.Constant(asked), *_]):
            return asked == name and (last_name(test) != "getattr" or is_question(test))
        case ast.Compare(ast.Constant(asked), [ast.In() | ast.NotIn()], [names]):
            return asked == name and last_name(names) in ("dir", "vars", "__dict__")
    return False


def _tests_before(path: list[ast.AST], difference: Difference) -> Iterator[ast.expr]:
    for node in path:
        tests: list[ast.expr] = []
        if isinstance(node, ast.If | ast.While):
            tests = [node.test]
        elif isinstance(node, ast.BoolOp):
            tests = node.values
        elif isinstance(node, ast.IfExp):
            yield node.test
        for generator in getattr(node, "generators", ()):
            yield from generator.ifs
        for block in ("body", "orelse") if isinstance(node, ast.stmt) else ():
            for earlier in getattr(node, block, ()):
                if isinstance(earlier, ast.If) and _settles_it(earlier, difference):
                    tests = [*tests, earlier.test]
        yield from (test for test in tests if end_of(test) <= difference.start)


def _settles_it(branch: ast.If, difference: Difference) -> bool:
    """Whether it leaves early, or supplies the attribute."""
    for node in branch.body:
        targets = getattr(node, "targets", ())
        if any(last_name(target) == difference.symbol.name for target in targets):
            return True
    return isinstance(branch.body[-1], _LEAVES)


def _with_their_values(test: ast.expr, scope: ast.AST, cls: ast.AST | None) -> Iterator[ast.AST]:
    """The nodes of a test, and of what this scope and class assign to its variables and flags."""
    nodes = list(ast.walk(test))
    yield from nodes
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    for statement in statements(scope, nested=False):
        if isinstance(statement, ast.Assign) and names.intersection(dotted(statement.targets[0])):
            yield from ast.walk(statement.value)
    flags = [path for path in map(dotted, nodes) if path[:-1] == ["self"]]
    for statement in statements(cls, nested=True) if cls and flags else ():
        if isinstance(statement, ast.Assign) and dotted(statement.targets[0]) in flags:
            yield from ast.walk(statement.value) if _is_a_test(statement.value) else ()


def _is_a_test(value: ast.expr) -> bool:
    return isinstance(value, ast.Compare | ast.UnaryOp) or last_name(value) == "hasattr"


def _tells_apart(pair: Pair, call: ast.Call, difference: Difference) -> bool:
    draft = pair.draft
    if last_name(call) == "isinstance" and len(call.args) == 2:
        old, new = (side.type_of(draft, call.args[0]) for side in (pair.base, pair.target))
        return is_another_thing(old, new, classes_count=True)
    if not is_question(call):
        return False
    # On the side that the target takes, what does not exist or bind there is no less broken.
    is_certain = difference.how in (How.GONE, How.UNBOUND)
    needed = set(tested_attributes(draft.file, difference.start.line))
    for probe in draft.probes.get(call, ()):
        had, has = (bool(side.spots(draft, probe)) for side in (pair.base, pair.target))
        if had != has and not (is_certain and (probe.attr, has) in needed):
            return True
        if has and (probe.attr, False) in needed:
            return True
    return False
