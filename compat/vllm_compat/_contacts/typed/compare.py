"""One file between two releases. The checker's complaints on the target say where to look."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.typed.attributes import (
    compare_attribute,
    compare_default,
    compare_demanded,
    compare_forwarded,
    compare_narrowed,
    compare_store,
    is_self,
)
from vllm_compat._contacts.typed.calls import (
    compare_call,
    compare_handed_on,
    compare_sides,
    is_super,
    may_break_silently,
)
from vllm_compat._contacts.typed.checker import Complaint, Fault
from vllm_compat._contacts.typed.differences import Difference
from vllm_compat._contacts.typed.guards import is_guarded, is_question
from vllm_compat._contacts.typed.guessed import compare_guessed
from vllm_compat._contacts.typed.model import CLASS, FUNCTION, Type
from vllm_compat._contacts.typed.origins import (
    became_a_tuple,
    became_an_enum,
    changed_class,
    changed_length,
    changed_origin,
)
from vllm_compat._contacts.typed.sides import Pair
from vllm_compat._resolve.scopes import last_name

#: The calls that the checker doubts, each with the types of the arguments that it refuses.
Doubts = dict[ast.Call, dict[ast.expr, Type]]


def compare_file(pair: Pair) -> list[Difference]:
    found: dict[object, Difference] = {}
    for difference in filter(None, _compare(pair)):
        where = difference.start, difference.end, difference.side
        found.setdefault((where, difference.symbol.name), difference)
    kept = [difference for difference in found.values() if not is_guarded(pair, difference)]
    kept.sort(key=lambda difference: difference.start)
    return [_with_context(pair, difference) for difference in kept]


def _compare(pair: Pair) -> Iterator[Difference | None]:
    draft = pair.draft
    doubts: Doubts = {}
    probes = {}
    for holder, attributes in draft.probes.items():
        probes.update({draft.end(probe): (holder, probe) for probe in attributes})
    for complaint in pair.target.complaints(draft):
        if complaint.end not in probes:
            yield from _follow(pair, complaint, doubts)
            continue
        holder, probe = probes[complaint.end]
        if complaint.fault is not Fault.NO_ATTRIBUTE:
            continue
        if isinstance(holder, ast.Assign) or last_name(holder) == "setattr":
            yield compare_attribute(pair, probe, is_store=True)
        elif not is_question(holder):
            yield compare_attribute(pair, probe, is_store=False)
        elif last_name(holder) == "getattr":
            yield compare_default(pair, probe)
        else:
            yield compare_demanded(pair, holder, probe)
    for guess in draft.guesses:
        yield from compare_guessed(pair, guess)
    for read in draft.shared_reads:
        yield compare_forwarded(pair, read)
    for use in sorted(draft.narrowed, key=draft.end):
        yield compare_narrowed(pair, use)
    for call in draft.calls:
        if call not in doubts and may_break_silently(pair, call):
            doubts[call] = {}
        if last_name(call.func) in pair.forwarders:
            yield compare_handed_on(pair, call)
    for call, doubted in doubts.items():
        if difference := compare_call(pair, call, doubted):
            yield difference
            continue
        yield from compare_sides(pair, call)
        for argument, value in doubted.items():
            if len(value.present) == len(value.members):
                yield changed_origin(pair, argument, f"passes it to `{last_name(call)}`")
    for statement in draft.unpackings:
        yield changed_length(pair, statement)
    for statement in draft.results:
        yield became_a_tuple(pair, statement)
    for compared in draft.compared:
        yield became_an_enum(pair, compared)


def _follow(pair: Pair, complaint: Complaint, doubts: Doubts) -> Iterator[Difference | None]:
    path = pair.draft.nodes_at(complaint.start, complaint.end)
    if not path:
        return
    node, fault = path[-1], complaint.fault
    if fault is Fault.NO_ATTRIBUTE and isinstance(node, ast.Attribute):
        is_store = isinstance(node.ctx, ast.Store) and not isinstance(path[-2], ast.AugAssign)
        yield compare_attribute(pair, node, is_store=is_store)
    elif fault is Fault.READ_ONLY and isinstance(node, ast.Attribute):
        yield compare_store(pair, node)
    elif fault is Fault.TOO_FEW and isinstance(node, ast.Call):
        doubts.setdefault(node, {})
    elif fault in (Fault.TOO_MANY, Fault.ARGUMENT_TYPE) and (found := _as_argument(path)):
        call, argument = found
        doubted = doubts.setdefault(call, {})
        if fault is Fault.ARGUMENT_TYPE:
            doubted[argument] = complaint.found
    else:
        is_unpacked = isinstance(node, ast.Tuple) and isinstance(node.ctx, ast.Store)
        use = "unpacks it" if is_unpacked else complaint.use
        for value in _values_used(path):
            yield changed_origin(pair, value, use) or changed_class(pair, value, use, complaint)


def _as_argument(path: list[ast.AST]) -> tuple[ast.Call, ast.expr] | None:
    if len(path) > 1 and isinstance(path[-2], ast.keyword):
        path = path[:-1]
    call, node = path[-2:] if len(path) > 1 else (None, None)
    argument = node.value if isinstance(node, ast.keyword) else node
    if isinstance(call, ast.Call) and isinstance(argument, ast.expr) and node is not call.func:
        return call, argument
    return None


def _values_used(path: list[ast.AST]) -> list[ast.expr]:
    """The values that a complaint at the innermost of these nodes may be about."""
    node = path[-1]
    values: list[ast.AST | None] = [node, *ast.iter_child_nodes(node)]
    if isinstance(node, ast.Call):
        values = [node.func, node]
    elif isinstance(getattr(node, "ctx", None), ast.Store):
        values = [getattr(path[-2], field, None) for field in ("value", "iter")]
        values += [] if isinstance(node, ast.Tuple) else [node]
    return [value for value in dict.fromkeys(values) if isinstance(value, ast.expr)]


def _with_context(pair: Pair, difference: Difference) -> Difference:
    """What it takes to tell whether the plugin's own classes and patches make it good."""
    node = pair.draft.nodes_around(difference.start, difference.end)[-1]
    if isinstance(node, ast.Call) and last_name(node) != difference.symbol.name:
        called = pair.base.type_of(pair.draft, node.func)
        return difference._replace(is_saved=called.is_only(FUNCTION), receiver=_class_of(called))
    named = node.func if isinstance(node, ast.Call) else node
    if not isinstance(named, ast.Attribute) or is_super(named.value) or is_self(named.value):
        return difference
    declared = _class_of(pair.base.type_of(pair.draft, named.value))
    return difference._replace(receiver=declared or difference.receiver)


def _class_of(declared: Type) -> str:
    """Of an instance, or of ``type[C]``. Empty where no subclass can stand in."""
    for member in declared.present:
        if member.name not in (CLASS, FUNCTION):
            return member.name
        for held in filter(None, member.arguments):
            return _class_of(held)
    return ""
