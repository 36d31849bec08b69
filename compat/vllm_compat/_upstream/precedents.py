"""What upstream itself does about a parameter that a function lost or gained."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from inspect import Signature
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Module
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.signatures import CallShape, applied, positional_names, refusal
from vllm_compat._upstream.symbols import callees, symbol

#: Parsing is the cost, so the callers in this many modules speak for all.
_MAX_MODULES = 12
_Scopes = tuple[DefNode | ast.ClassDef, ...]


class _Usage(NamedTuple):
    #: The text of each argument, by the parameter that it goes to.
    arguments: dict[str, str]
    #: The statement around the call, which shows what is done with the result.
    setting: str


class ParameterFate(NamedTuple):
    #: Its new name, or None if it was dropped with nothing in its place.
    now: str | None


@fact
def fate_of(release: Release, target: Target, name: str, base: Release) -> ParameterFate | None:
    """Of a lost parameter, if some callers passed it and all of them made the same change."""
    if _returns(base, target) != _returns(release, target):
        return None
    old, fates = _signature(base, target), set()
    for caller, before, after in _changed_calls(release, target, name, base):
        was, now = before.arguments, after.arguments
        heirs = [each for each in now if each not in old.parameters and now[each] == was[name]]
        if len(heirs) == 1:
            fates.add(ParameterFate(heirs[0]))
        elif not now.items() <= was.items() or before.setting != after.setting:
            return None
        elif _is_ignored(base, target, name) or not _has_grown(base, release, caller):
            fates.add(ParameterFate(None))
        else:
            return None
    return fates.pop() if len(fates) == 1 else None


def _returns(release: Release, target: Target) -> list[str]:
    nodes = (
        getattr(each.node, "returns", None) for each in release.code.resolve(target).definitions
    )
    return [ast.unparse(node) for node in nodes if node]


def _signature(release: Release, target: Target) -> Signature:
    callee = callees(release, target)[0]
    return applied(callee.signature, CallShape(callee.implicit))


def _changed_calls(
    release: Release, target: Target, name: str, base: Release
) -> Iterator[tuple[Target, _Usage, _Usage]]:
    """Each call that passed the parameter and is still there: its caller, then and now."""
    called = target.owner if target.name == "__init__" else target
    users = base.code.search(target.root, called.name, r"(?<!def )(?<!class ){}\(")
    users.sort(key=lambda module: name.encode() not in module.read())
    for module in users[:_MAX_MODULES]:
        before = _calls(base, module, called)
        later = release.code.module(module.name) if before else None
        after = _calls(release, later, called) if later else {}
        for caller, calls in before.items():
            if len(calls) == len(after.get(caller, ())):
                pairs = zip(calls, after[caller], strict=True)
                yield from ((caller, was, now) for was, now in pairs if name in was.arguments)


def _calls(release: Release, module: Module, called: Target) -> dict[Target, list[_Usage]]:
    """By caller. A method is known only by its name, and by taking the call."""
    code, signature, found = release.code, _signature(release, called), defaultdict(list)
    lines = [at for at, line in enumerate(module.text.split("\n"), 1) if f"{called.name}(" in line]
    wanted = set(code.resolve(called).definitions)
    for call, statement, within in (
        _calls_at(module.tree, lines, module.tree, ()) if module.tree else ()
    ):
        if last_name(call.func) != called.name or refusal(signature, CallShape.of(call)):
            continue
        if len(called.path) > 1 or wanted & set(
            code.meaning(module, call.func, within).definitions
        ):
            arguments = dict(
                zip(positional_names(signature), map(ast.unparse, call.args), strict=False)
            )
            arguments |= {each.arg: ast.unparse(each.value) for each in call.keywords if each.arg}
            functions = [at for at, node in enumerate(within, 1) if isinstance(node, DefNode)]
            path = tuple(node.name for node in within[: min(functions, default=None)])
            is_simple = not hasattr(statement, "body")
            setting = ast.unparse(statement).replace(ast.unparse(call), "...") if is_simple else ""
            found[Target(module.name, path)].append(_Usage(arguments, setting))
    return found


def _calls_at(
    node: ast.AST, lines: list[int], statement: ast.AST, within: _Scopes
) -> Iterator[tuple[ast.Call, ast.AST, _Scopes]]:
    if isinstance(node, ast.stmt) and not any(
        node.lineno <= at <= (node.end_lineno or 0) for at in lines
    ):
        return
    if isinstance(node, ast.Call):
        yield node, statement, within
    inside = (*within, node) if isinstance(node, DefNode | ast.ClassDef) else within
    for child in ast.iter_child_nodes(node):
        yield from _calls_at(
            child, lines, node if isinstance(node, ast.stmt) else statement, inside
        )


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
