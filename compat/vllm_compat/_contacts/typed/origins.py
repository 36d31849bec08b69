"""Following a value back to the attribute or the call of vLLM whose type changed."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from vllm_compat._contacts.typed.calls import callee_of, may_call_vllm
from vllm_compat._contacts.typed.checker import Complaint
from vllm_compat._contacts.typed.differences import Difference, How, at
from vllm_compat._contacts.typed.model import CLASS, FUNCTION, Type, is_another_thing
from vllm_compat._contacts.typed.sides import Pair, VllmDefinition
from vllm_compat._contacts.typed.spans import end_of, function_around, start_of
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._upstream.returns import return_statements

_MAX_STEPS = 30
_UNPACKS, _ASSIGNS = "unpacks it", "assigns to it"
_OF_SHAPE = (_UNPACKS, "indexes it", "iterates over it", "uses it in a `with`")


def changed_origin(
    pair: Pair, value: ast.expr, use: str, *, classes_count: bool = False
) -> Difference | None:
    """For a value whose type on the target does not allow its `use`, such as "calls it".

    With `classes_count`, one class of vLLM in place of another is a change too.
    """
    for node, now in reversed(list(_sources(pair, value))):
        if pair.is_as_before(now.module, now.head):
            continue
        difference = _retyping(pair, node, classes_count)
        if difference is None and use != _ASSIGNS:  # That is a patch, and has rules of its own.
            difference = _redefinition(pair, node)
        if difference:
            user = "the code" if node.lineno == value.lineno else f"line {value.lineno}"
            return difference._replace(detail=f"{user} {use}")
    return None


def changed_class(pair: Pair, value: ast.expr, use: str, complaint: Complaint) -> Difference | None:
    """For a value whose class is the same by name: a named tuple has grown, or a dunder is gone."""
    draft, is_call = pair.draft, isinstance(value, ast.Call)
    named = getattr(value, "func", value)
    now = pair.target.upstream(draft, named, of_type=not is_call) if use in _OF_SHAPE else None
    if now is None or now.keyword != ("def" if is_call else "class"):
        return None
    new = pair.target.type_of(draft, value)
    is_base = new.is_only(CLASS) and _is_a_base(pair, value)  # As in ``class Mine(Builder[T])``.
    if len(new.present) != 1 or (new.present[0].is_builtin and not is_base):
        return None
    before = pair.base.upstream(draft, named, of_type=not is_call)
    if not before or pair.base.type_of(draft, value) != new:
        return None
    if any(earlier.end == complaint.end for earlier in pair.base.complaints(draft)):
        return None
    how, what = (
        (How.RETURNS, f"returns a `{new.text}`, which has") if is_call else (How.RETYPED, "has")
    )
    return at(value, how, before.target, f"{what} another shape", f"the code {use}")


def _is_a_base(pair: Pair, value: ast.expr) -> bool:
    match pair.draft.nodes_around(start_of(value), end_of(value))[-3:]:
        case [ast.ClassDef(), ast.Subscript(), _]:
            return True
    return False


def _sources(pair: Pair, value: ast.expr) -> Iterator[tuple[ast.expr, VllmDefinition]]:
    """The expressions in this file that the value comes from and vLLM defines, nearest first."""
    steps, seen = [value], {value}
    for node in steps:
        if len(steps) > _MAX_STEPS:
            return
        earlier = _operands(node)
        named = node.func if isinstance(node, ast.Call) else node
        is_named = isinstance(named, ast.Name | ast.Attribute) and last_name(named) != "self"
        for spot in pair.target.spots(pair.draft, named) if is_named else ():
            if found := pair.target.in_vllm(spot):
                yield node, found
                break
            if spot.path == pair.draft.path and named is node:
                earlier += _assigned(pair.draft.nodes_at(spot.at, spot.at))
        steps += [each for each in earlier if each not in seen]
        seen.update(earlier)


def _operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Attribute | ast.Subscript | ast.Await | ast.Starred | ast.NamedExpr):
        return [node.value]
    if isinstance(node, ast.Call):
        return [node.func.value] if isinstance(node.func, ast.Attribute) else []
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    return list(node.elts) if isinstance(node, ast.Tuple) else []


def _assigned(path: list[ast.AST]) -> list[ast.expr]:
    """What the innermost statement or comprehension among these nodes binds its target to."""
    for node in reversed(path):
        if isinstance(node, ast.For | ast.comprehension):
            return [node.iter]
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):
            return [node.value] if node.value else []
        if isinstance(node, ast.stmt):
            break
    return []


def _retyping(pair: Pair, node: ast.expr, classes_count: bool) -> Difference | None:
    draft = pair.draft
    old, new = pair.base.type_of(draft, node), pair.target.type_of(draft, node)
    if not is_another_thing(old, new, classes_count=classes_count):
        return None
    if isinstance(node, ast.Call):
        symbol = callee_of(pair.base, draft, node)
        return symbol and at(node, How.RETURNS, symbol, _return_change(old, new))
    before = pair.base.upstream(draft, node)
    if before is None:
        return None
    change = f"is now {_described(new)}, and was {_described(old)}"
    return at(node, How.RETYPED, before.target, change)


def _redefinition(pair: Pair, node: ast.expr) -> Difference | None:
    """What a definition shows by itself, though it has no annotation."""
    named = node.func if isinstance(node, ast.Call) else node
    before, now = (side.upstream(pair.draft, named) for side in (pair.base, pair.target))
    if before is None or now is None or before.sort == now.sort or not (before.sort and now.sort):
        return None
    how = How.RETURNS if isinstance(node, ast.Call) else How.RETYPED
    return at(node, how, before.target, f"is now {now.sort}, and was {before.sort}")


def _described(value: Type) -> str:
    for kind in (CLASS, FUNCTION):
        if value.is_only(kind):
            return f"a {kind}"
    return f"`{value.text}`"


def _return_change(old: Type, new: Type) -> str:
    before, after = old.present[0].length, new.present[0].length
    if before and after and before != after:
        return _length_change(before, after)
    return f"now returns {_described(new)}, and returned {_described(old)}"


def _length_change(before: int, after: int) -> str:
    return f"now returns {after} values, and returned {before}"


def changed_length(pair: Pair, statement: ast.Assign) -> Difference | None:
    """For ``a, b = f()``, by the ``return`` statements: many functions have no annotation."""
    call, names = statement.value, getattr(statement.targets[0], "elts", [])
    assert isinstance(call, ast.Call)
    now = may_call_vllm(pair.draft, call) and pair.target.upstream(pair.draft, call.func)
    if not now or pair.is_as_before(now.module, now.block):
        return None
    if any(isinstance(name, ast.Starred) for name in names):
        return None
    lengths = _returned_lengths(now.function())
    if not lengths or len(names) in lengths:
        # The checker lets a tensor be unpacked, as Python does: along its first dimension.
        is_tensor = pair.target.type_of(pair.draft, call).is_only("Tensor")
        return changed_origin(pair, call, _UNPACKS) if is_tensor else None
    before = pair.base.upstream(pair.draft, call.func)
    if before is None or len(names) not in _returned_lengths(before.function()):
        return None
    change = _length_change(len(names), min(lengths))
    return at(call, How.RETURNS, before.target, change, f"the code {_UNPACKS}")


def became_a_tuple(pair: Pair, statement: ast.Assign) -> Difference | None:
    """For ``a = f()``. The checker is silent where `a` only goes on to code without types."""
    call, name = statement.value, last_name(statement.targets[0])
    assert isinstance(call, ast.Call)
    now = pair.target.upstream(pair.draft, call.func)
    if not now or name == "_" or pair.is_as_before(now.module, now.block):
        return None
    before = pair.base.upstream(pair.draft, call.func) if _gives_tuples(now) else None
    if before is None or any(isinstance(each, ast.Tuple) for each in _results(before.function())):
        return None
    if any(member.name == "tuple" for member in pair.base.type_of(pair.draft, call).members):
        return None
    around = pair.draft.nodes_around(start_of(call), end_of(call))
    scope = function_around(around) or statement
    # It may only be handed back, or be told from the old kind of result.
    if re.search(rf"(return |isinstance\(|, \w+ = ){name}\b", pair.draft.file.text_of(scope)):
        return None
    detail = "the code takes it for a single value"
    return at(call, How.RETURNS, before.target, "now returns a tuple", detail)


def became_an_enum(pair: Pair, compared: ast.Attribute) -> Difference | None:
    """Any two objects can be compared, so the checker is silent."""
    now = pair.target.upstream(pair.draft, compared)
    if now is None or pair.is_as_before(now.module, now.head):
        return None
    cls = pair.target.upstream(pair.draft, compared, of_type=True)
    if cls is None or not re.search(r"class \w+\((enum\.)?Enum\b", cls.head):
        return None
    found = _retyping(pair, compared, classes_count=False)
    return found and found._replace(detail="it never equals the string that it is compared with")


def _gives_tuples(function: VllmDefinition) -> bool:
    return "-> tuple[" in function.head or bool(_returned_lengths(function.function()))


def _results(function: DefNode | None) -> list[ast.expr | None]:
    return [node.value for node in return_statements(function)] if function else []


def _returned_lengths(function: DefNode | None) -> set[int]:
    """Empty unless every ``return`` has a tuple written out."""
    if function is None or "overload" in map(last_name, function.decorator_list):
        return set()
    lengths = set()
    for result in _results(function):
        if not isinstance(result, ast.Tuple):
            return set()
        if any(isinstance(item, ast.Starred) for item in result.elts):
            return set()
        lengths.add(len(result.elts))
    return lengths
