"""Code that asks an object what it has before it acts. The evaluator cannot, as it has no types."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.feature_tests import tested_attributes
from vllm_compat._contacts.typed.differences import Difference, How
from vllm_compat._contacts.typed.model import is_another_thing
from vllm_compat._contacts.typed.outline import statements
from vllm_compat._contacts.typed.sides import Pair
from vllm_compat._contacts.typed.spans import end_of
from vllm_compat._resolve.scopes import DefNode, dotted, last_name

_REFLECTION = {"signature", "getfullargspec", "fields", "co_varnames", "__dataclass_fields__"}
_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)


def is_question(call: ast.Call) -> bool:
    return last_name(call) == "hasattr" or (last_name(call) == "getattr" and len(call.args) > 2)


def is_guarded(pair: Pair, difference: Difference) -> bool:
    """Whether it stands behind a test that can tell the two releases apart."""
    path = pair.draft.nodes_around(difference.start, difference.end)
    scopes = [node for node in path if isinstance(node, DefNode)]
    for test in _tests_before(path, difference):
        for node in _with_their_values(test, scopes[-1] if scopes else pair.draft.file.tree):
            if isinstance(node, ast.Name | ast.Attribute) and last_name(node) in _REFLECTION:
                return True
            if _asks_for(node, difference.symbol.name):
                return True
            if isinstance(node, ast.Call) and _tells_apart(pair, node, difference):
                return True
    return False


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


def _with_their_values(test: ast.expr, scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a test, and of what its variables were assigned in this scope."""
    nodes = list(ast.walk(test))
    yield from nodes
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    for statement in statements(scope, nested=False):
        if isinstance(statement, ast.Assign) and names.intersection(dotted(statement.targets[0])):
            yield from ast.walk(statement.value)


def _tells_apart(pair: Pair, call: ast.Call, difference: Difference) -> bool:
    draft = pair.draft
    if last_name(call) == "isinstance" and len(call.args) == 2:
        old, new = (side.type_of(draft, call.args[0]) for side in (pair.base, pair.target))
        return is_another_thing(old, new, classes_count=True)
    if not is_question(call):
        return False
    # On the side that the target takes, what does not exist or bind there is no less broken.
    is_certain = difference.how in (How.GONE, How.UNBOUND)
    needed = set(tested_attributes(draft.file, difference.start.line)) if is_certain else ()
    for probe in draft.probes.get(call, ()):
        had, has = (bool(side.spots(draft, probe)) for side in (pair.base, pair.target))
        if had != has and (probe.attr, has) not in needed:
            return True
    return False
