"""What upstream itself does about a parameter that a function lost or gained."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._upstream.callers import UpstreamCall, calls_to
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.signatures import CallShape, applied, positional_names
from vllm_compat._upstream.symbols import callees, symbol

#: For one call, the text of each argument by the parameter that it goes to.
_Arguments = dict[str, str]


class ParameterFate(NamedTuple):
    name: str
    #: Its new name, or None if it was dropped with nothing in its place.
    now: str | None


@fact
def fates_of_parameters(
    release: Release, target: Target, base: Release
) -> tuple[ParameterFate, ...]:
    """For each lost parameter that some callers passed, if all of them made the same change."""
    old, new = (callees(each, target)[0].signature.parameters for each in (base, release))
    before, after = _by_caller(base, target), _by_caller(release, target)
    fates = []
    for name in (name for name in old if name not in new):
        outcomes = set()
        for caller in before.keys() & after.keys():
            if len(before[caller]) != len(after[caller]):
                continue
            for was, now in zip(before[caller], after[caller], strict=True):
                if name not in was:
                    continue
                heirs = [each for each in now if each not in old and now[each] == was[name]]
                is_dropped = now.keys() <= was.keys() and (
                    _is_ignored(base, target, name) or not _has_grown(base, release, caller)
                )
                if len(heirs) == 1:
                    outcomes.add(ParameterFate(name, heirs[0]))
                else:
                    outcomes.add(ParameterFate(name, None if is_dropped else "?"))
        fates += [fate for fate in outcomes if len(outcomes) == 1 and fate.now != "?"]
    return tuple(fates)


def _by_caller(release: Release, target: Target) -> dict[Target, list[_Arguments]]:
    callee = callees(release, target)[0]
    names = positional_names(applied(callee.signature, CallShape(callee.implicit)))
    found = defaultdict(list)
    for call in calls_to(release, target):
        node = _node_of(release, call) if call.is_certain else None
        if node is not None:
            positionals = node.args[len(node.args) - call.shape.positionals :]
            arguments = dict(zip(names, map(ast.unparse, positionals), strict=False))
            arguments |= {k.arg: ast.unparse(k.value) for k in node.keywords if k.arg}
            found[call.caller].append(arguments)
    return found


def _node_of(release: Release, call: UpstreamCall) -> ast.Call | None:
    module = release.code.module(call.caller.module)
    for top in module.tree.body if module and module.tree else ():
        if not top.lineno <= call.line <= (top.end_lineno or 0):
            continue
        for node in ast.walk(top):
            if isinstance(node, ast.Call) and node.lineno == call.line:
                shape = CallShape.of(node)
                is_method_call = shape.positionals - call.shape.positionals in (0, 1)
                if is_method_call and shape.keywords == call.shape.keywords:
                    return node
    return None


def _is_ignored(base: Release, target: Target, name: str) -> bool:
    """Whether the function took the parameter and never read it. A stub says nothing."""
    if symbol(base, target).is_a("class"):
        target = Target(target.module, (*target.path, "__init__"))
    nodes = [definition.node for definition in base.code.resolve(target).definitions]
    if not nodes or not all(isinstance(node, DefNode) for node in nodes):
        return False
    words = re.findall(r"\w+", base.code.skimmed(target))
    return words.count(name) == 1 and "NotImplementedError" not in words and "locals" not in words


def _has_grown(base: Release, release: Release, caller: Target) -> bool:
    """Whether the caller says anything new, which may be what has taken the argument's place."""
    old, new = (set(re.findall(r"\w+", _text_of(each, caller))) for each in (base, release))
    return not new <= old


def _text_of(release: Release, caller: Target) -> str:
    module = release.code.module(caller.module)
    return module.text if module and not caller.path else release.code.skimmed(caller)


@fact
def default_of(release: Release, target: Target, name: str) -> str | None:
    """A positional parameter's default if that is a constant. A required one gives ``None``."""
    for definition in release.code.resolve(target).definitions:
        spec = release.code.arguments(definition)
        if spec is None:
            return None
        pairs = zip(reversed(spec.args), reversed(spec.defaults), strict=False)
        default = {each.arg: value for each, value in pairs}.get(name, ast.Constant(None))
        return ast.unparse(default) if isinstance(default, ast.Constant) else None
    return None
