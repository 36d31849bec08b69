"""Calls whose arguments fit the base's signature and not the target's."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable, Iterator, Mapping
from inspect import Parameter, Signature

from vllm_compat._contacts.typed.binding import Arguments, Landing, arguments_of, land
from vllm_compat._contacts.typed.differences import Difference, How, at
from vllm_compat._contacts.typed.drafts import Draft
from vllm_compat._contacts.typed.forwarders import function_of, handed_on, onward_call
from vllm_compat._contacts.typed.model import Type, cannot_take
from vllm_compat._contacts.typed.sides import Pair, Side
from vllm_compat._contacts.typed.spans import class_around, end_of, start_of
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import dotted, last_name
from vllm_compat._upstream.signatures import difference

_MAX_BASES = 20
# Methods of tensors and containers, which are most of a plugin's calls.
_COMMONPLACE = {
    *("expand", "get", "permute", "pop", "repeat", "reshape", "setdefault", "split", "to"),
    *("transpose", "view", *dir(builtins)),
} - {"__init__"}


def is_super(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and dotted(node.func) == ["super"]


def may_call_vllm(draft: Draft, call: ast.Call) -> bool:
    """A quick look at the text, to spare the checker a question."""
    if last_name(call.func) in _COMMONPLACE:
        return draft.is_from_vllm(getattr(call.func, "value", call.func))
    return not draft.is_unrelated(call.func)


def may_break_silently(pair: Pair, call: ast.Call) -> bool:
    """Whether to compare a call that the checker accepts: it reads no dict, and sees no shift."""
    if not may_call_vllm(pair.draft, call):
        return False
    if any(keyword.arg is None for keyword in call.keywords):
        return True
    is_built = bool(call.keywords) and last_name(call.func)[:1].isupper()
    is_unchecked = call.func in pair.draft.narrowed
    return (len(call.args) > 1 or is_built or is_unchecked) and _has_a_new_head(pair, call)


def _has_a_new_head(pair: Pair, call: ast.Call) -> bool:
    now = pair.target.upstream(pair.draft, call.func)
    if now is None:
        return False
    return not pair.is_as_before(now.module, now.block if now.keyword == "class" else now.head)


def _arguments(draft: Draft, call: ast.Call) -> Arguments:
    if all(keyword.arg for keyword in call.keywords):
        return arguments_of(call, [])
    return arguments_of(call, [draft.file.tree, *draft.nodes_around(start_of(call), end_of(call))])


def compare_call(pair: Pair, call: ast.Call, doubted: Mapping[ast.expr, Type]) -> Difference | None:
    """`doubted` has the types of the arguments that the checker refuses on the target."""
    return _compare(pair, call, _arguments(pair.draft, call), doubted)


def binds(side: Side, draft: Draft, call: ast.Call) -> bool:
    landing = _best(side.signatures(draft, call), _arguments(draft, call))
    return landing is not None and landing.binds


def compare_sides(pair: Pair, call: ast.Call) -> Iterator[Difference]:
    """``**(a if test else b)`` is how one call serves two releases."""
    for keyword in call.keywords:
        if keyword.arg is not None or not isinstance(keyword.value, ast.IfExp):
            continue
        for side in (keyword.value.body, keyword.value.orelse):
            keywords = [ast.keyword(None, side) if k is keyword else k for k in call.keywords]
            variant = ast.copy_location(ast.Call(call.func, call.args, keywords), call)
            if found := _compare(pair, call, _arguments(pair.draft, variant), {}):
                yield found._replace(side=(start_of(side), end_of(side)))


def _compare(
    pair: Pair, call: ast.Call, arguments: Arguments, doubted: Mapping[ast.expr, Type]
) -> Difference | None:
    draft = pair.draft
    successor = callee_of(pair.target, draft, call)
    if successor is None:
        return None
    signatures = pair.target.signatures(draft, call)
    after = _best(signatures, arguments)
    if after is None:
        return None
    fits = after.binds and not _refused(after, doubted)
    if fits and not ((arguments.positionals or after.swallowed) and _has_a_new_head(pair, call)):
        return None
    is_exact = isinstance(call.func, ast.Attribute) and is_super(call.func.value)
    # A new method of vLLM's can come before the one that `super()` found in another base.
    symbol = callee_of(pair.base, draft, call) or (successor if is_exact else None)
    before = _best(pair.base.signatures(draft, call), arguments)
    # With no call that worked to compare, an object's declared type is too weak a ground.
    is_wrong = not after.binds and _is_named(pair.target, draft, call.func)
    if symbol is None or before is None:
        found = at(call, How.UNBOUND, successor, "", _refusal(after))
        return found._replace(is_for_later=True) if is_wrong else None
    fault = _fault(arguments, doubted, before, after) or _swallowed(pair, call, before, after)
    if fault is None or (after.binds and len(signatures) > 1):
        return None
    how, change, detail = fault
    found = at(call, how, symbol, change, detail)._replace(now=successor)
    if before.binds:
        return found
    if is_exact and not after.binds:
        return found._replace(on_base=True)
    # Any other receiver may be of a subclass that does take the call.
    return found._replace(is_for_later=True, change="") if is_wrong else None


def _is_named(side: Side, draft: Draft, callee: ast.expr) -> bool:
    """Whether it is a definition of vLLM's or any class, and not a variable that holds one."""
    found = side.upstream(draft, callee)
    return bool(found.keyword) if found else side.type_of(draft, callee).text == "a class"


def compare_handed_on(pair: Pair, call: ast.Call) -> Difference | None:
    """For a call of a function or class of the plugin's, which may pass the arguments to vLLM."""
    spots = pair.target.spots(pair.draft, call.func)
    home, path = (pair.target.in_plugin(spots[0]) if spots else None) or (pair.draft, [])
    function = function_of(path[-1]) if path else None
    onward = onward_call(function) if function else None
    if function is None or onward is None:
        return None
    arguments = handed_on(_arguments(pair.draft, call), function, onward)
    after = _best(pair.target.signatures(home, onward), arguments)
    # What the onward call itself gets wrong is reported there.
    if after is None or after.binds or not land(arguments_of(onward, []), after.signature).binds:
        return None
    symbol = callee_of(pair.base, home, onward)
    before = _best(pair.base.signatures(home, onward), arguments)
    if symbol is None or before is None or not before.binds:
        return None
    detail = f"by way of `{last_name(call)}`, {_refusal(after)}"
    return at(call, How.UNBOUND, symbol, difference(before.signature, after.signature), detail)


def _best(signatures: list[Signature], arguments: Arguments) -> Landing | None:
    """Of several overloads, or of the members of a union, one that binds."""
    landings = [land(arguments, signature) for signature in signatures]
    return max(landings, key=lambda landing: landing.binds, default=None)


def _fault(
    arguments: Arguments, doubted: Mapping[ast.expr, Type], before: Landing, after: Landing
) -> tuple[How, str, str] | None:
    """What goes wrong on the target, upstream's change, and what it does to this call."""
    if not after.binds:
        return How.UNBOUND, difference(before.signature, after.signature), _refusal(after)
    if shift := _shift(arguments.positionals, before, after):
        return How.SHIFTED, difference(before.signature, after.signature), shift
    for argument in _refused(after, doubted):
        value, now = doubted[argument], after.parameters[argument]
        if argument in before.parameters and _was_accepted(value, before.parameters[argument], now):
            change = f"now takes `{now.annotation.text}` for `{now.name}`"
            return How.REFUSED, change, f"the call passes `{value.text}`"
    return None


def _swallowed(
    pair: Pair, call: ast.Call, before: Landing, after: Landing
) -> tuple[How, str, str] | None:
    """A keyword whose parameter went, beside a ``**`` that was there for other things."""
    had_rest = any(p.kind is Parameter.VAR_KEYWORD for p in before.signature.parameters.values())
    lost = [name for name in after.swallowed if name in before.signature.parameters]
    now = pair.target.upstream(pair.draft, call.func) if lost and had_rest else None
    if now is None or re.search(rf"""["']{lost[0]}["']|super\(\)\.\w+\([^)]*\*\*""", now.block):
        return None
    change = difference(before.signature, after.signature)
    return How.SHIFTED, change, f"the argument for `{lost[0]}` now lands among the other keywords"


def _shift(positionals: list[ast.expr], before: Landing, after: Landing) -> str | None:
    for argument in positionals:
        meant, got = before.parameters.get(argument), after.parameters.get(argument)
        if meant is None or got is None or meant.name == got.name:
            continue
        # If neither name is on the other side, the parameter was only renamed.
        if meant.name in after.signature.parameters or got.name in before.signature.parameters:
            return f"the argument for `{meant.name}` now lands in `{got.name}`"
    return None


def _refused(landing: Landing, doubted: Mapping[ast.expr, Type]) -> list[ast.expr]:
    """Most of the checker's complaints about a type are of no consequence when the code runs."""
    refused = []
    for argument, value in doubted.items():
        parameter = landing.parameters.get(argument)
        if parameter and cannot_take(parameter.annotation, value):
            refused.append(argument)
    return refused


def _was_accepted(value: Type, old: Parameter, new: Parameter) -> bool:
    if old.name == new.name and old.annotation.is_open:
        return False  # A new annotation on old code changes nothing.
    return not cannot_take(old.annotation, value)


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _refusal(landing: Landing) -> str:
    parts = []
    if landing.unknown:
        parts.append(f"passes {_quoted(landing.unknown)} by name")
    if landing.missing:
        parts.append(f"does not pass {_quoted(landing.missing)}")
    if landing.twice:
        parts.append(f"passes {_quoted(landing.twice)} twice")
    if landing.surplus:
        parts.append(f"passes {landing.surplus} too many by position")
    return "the call " + " and ".join(parts)


def callee_of(side: Side, draft: Draft, call: ast.Call) -> Target | None:
    """The function or class of vLLM that decides what the call takes."""
    found = side.upstream(draft, call.func)
    if found and (found.keyword or isinstance(call.func, ast.Subscript)):
        return found.target
    for named in [call.func] if side.spots(draft, call.func) else _own_bases(draft, call):
        if inherited := _vllm_class(side, draft, named, of_type=False):
            return inherited
    if not side.spots(draft, call.func):
        return None
    layer = _vllm_class(side, draft, call.func, of_type=True)
    if layer:
        return Target(layer.module, (*layer.path, "forward"))
    return found.target if found else None


def _own_bases(draft: Draft, call: ast.Call) -> list[ast.expr]:
    """A generated constructor, as a dataclass has, is defined nowhere but by its class."""
    func = call.func
    if not (isinstance(func, ast.Attribute) and func.attr == "__init__" and is_super(func.value)):
        return []
    cls = class_around(draft.nodes_around(start_of(call), end_of(call)))
    return cls.bases if cls else []


def _vllm_class(side: Side, draft: Draft, named: ast.expr, *, of_type: bool) -> Target | None:
    """The class itself, or the first of vLLM's among the bases of a class of the plugin."""
    spots = list(side.spots(draft, named, of_type=of_type))
    for spot in spots:
        found = side.in_vllm(spot)
        if found and found.keyword == "class":
            return found.target
        holder, path = side.in_plugin(spot) or (draft, [])
        if path and isinstance(path[-1], ast.ClassDef) and len(spots) < _MAX_BASES:
            for base in path[-1].bases:
                spots += side.spots(holder, base)
    return None
