"""A ``try`` around imports of vLLM, of which only one side can still run."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.evaluator.catching import caught_names
from vllm_compat._contacts.evaluator.worlds import in_vllm
from vllm_compat._declare.target import Target
from vllm_compat._fix import names
from vllm_compat._fix.pruning.foresight import Foresight
from vllm_compat._upstream.requirements import may_fail_to_import

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception"}


def try_outcome(foresight: Foresight, node: ast.Try) -> bool | None:
    """True if its body always succeeds, and False if that always fails and its handler may not."""
    if len(node.handlers) != 1 or node.finalbody or not all(map(_is_plain, node.body)):
        return None
    handler, tried = node.handlers[0], list(_imported(node.body))
    caught = caught_names([handler.type], None)
    if not tried or not caught & _IMPORT_ERRORS or isinstance(handler.body[-1], ast.Raise):
        return None
    instead = list(_imported(list(names.statements(handler))))
    if foresight.awaits_any([*tried, *instead]):
        return None
    answers = [foresight.presence(target) for target in tried]
    if all(answers):
        is_for_imports = "Exception" not in caught
        return (
            True if instead or (is_for_imports and _was_for_older_ones(foresight, tried)) else None
        )
    if any(foresight.presence(target) is False for target in _imported(handler.body)):
        return None
    if False not in answers or handler.name in names.words_in(handler):
        return None
    missing = tried[answers.index(False)]
    is_module_gone = foresight.presence(Target(missing.module)) is False
    if caught == {"ModuleNotFoundError"} and not is_module_gone:
        return None
    # What the body binds before it fails stays bound.
    is_first = missing == tried[0] and isinstance(node.body[0], names.ImportNode)
    return False if is_first or _bound(node.body) <= _bound(handler.body) else None


def _was_for_older_ones(foresight: Foresight, tried: list[Target]) -> bool:
    """A handler that imports nothing else may be there for a library that is not installed."""
    if any(may_fail_to_import(foresight.real[0], target) for target in tried):
        return False
    return any(each.module != "vllm" and foresight.ever(each, exists=False) for each in tried)


def _is_plain(node: ast.stmt) -> bool:
    match node:
        case ast.Import(aliases):
            return all(in_vllm(alias.name) for alias in aliases)
        case ast.ImportFrom(str(module), aliases, 0):
            return in_vllm(module) and aliases[0].name != "*"
        case ast.Assign([ast.Name()], ast.Constant()):
            return True
    return False


def _imported(body: list[ast.stmt]) -> Iterator[Target]:
    for node in filter(_is_plain, body):
        for alias in getattr(node, "names", ()):
            module = getattr(node, "module", None)
            yield Target(module, (alias.name,)) if module else Target(alias.name)


def _bound(body: list[ast.stmt]) -> set[str]:
    found: set[str] = set()
    for node in body:
        if isinstance(node, names.ImportNode):
            found.update(map(names.bound_by, node.names))
        for target in getattr(node, "targets", ()):
            found |= names.words_in(target)
    return found
