"""Where a name went."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from vllm_compat._declare.target import Target
from vllm_compat._upstream.index import SourceIndex
from vllm_compat._upstream.release import Release, fact

_DEFINES = r"^\s*(async\s+def|def|class)\s+{}|^{}\s*[:=]"
#: A name that more modules than this define says nothing about where one of them went.
_MAX_NAMESAKES = 25


@fact
def moved_to(release: Release, target: Target, base: Release | None) -> Target | None:
    """The likely new name of a symbol or module that the release lacks.

    With a `base` that has it, bodies are compared, and what was already there is ruled out.
    """
    return _find_move(release.code, target, base.code if base else None)


def _find_move(code: SourceIndex, target: Target, base: SourceIndex | None) -> Target | None:
    if not target.path:
        return _moved_module(code, target.module, base)
    if len(target.path) > 1 and not code.resolve(target.owner).is_defined:
        owner = _find_move(code, target.owner, base)
        if owner is None:
            return None
        there = Target(owner.module, (*owner.path, target.name))
        return there if code.resolve(there).is_defined else _best(code, target, base, owner)
    found = _best(code, target, base, target.owner)
    if found or len(target.path) > 1:
        return found
    module = _moved_module(code, target.dotted, base)
    if module is None and not code.has_module(target.module):
        parent = _moved_module(code, target.module, base)
        return parent and _best(code, target, base, parent)
    return module


def _best(
    code: SourceIndex, target: Target, base: SourceIndex | None, owner: Target
) -> Target | None:
    before = base.resolve(target).definitions if base else ()
    if before and before[0].is_module:
        return None
    old = _tokens(base, target) if base else []
    home = before[0].target if before else target
    if home != target and code.resolve(home).is_defined:
        return home  # It was only a re-export that went.
    scores: dict[Target, float] = {}
    for candidate in (
        *_namesakes(code, target),
        *_members(code, owner),
        *_members(code, home.owner),
    ):
        found = code.resolve(candidate)
        if not found.is_defined or (before and base and base.resolve(candidate).is_defined):
            continue
        name = SequenceMatcher(None, target.name, candidate.name).ratio()
        body = _likeness(old, _tokens(code, candidate)) if old else 0.0
        if name == 1:
            plausible = len(target.path) == 1 or body >= 0.6
        elif old:
            plausible = body >= 0.75 or (name >= 0.6 and body >= 0.5)
        else:
            plausible = name >= 0.8
        if plausible:
            nearness = _nearness(home.owner.dotted, candidate.owner.dotted)
            scores[candidate] = name + 2 * body + nearness
    return max(scores, key=scores.__getitem__, default=None)


def _namesakes(code: SourceIndex, target: Target) -> Iterator[Target]:
    """Definitions of the same name elsewhere."""
    modules = code.definers(target.root, target.name, _DEFINES)
    for module in modules if len(modules) <= _MAX_NAMESAKES else ():
        yield Target(module.name, (target.name,))
        for node in module.tree.body if module.tree and len(target.path) > 1 else ():
            if isinstance(node, ast.ClassDef) and code.classes.scope(node).get(target.name):
                yield Target(module.name, (node.name, target.name))


def _members(code: SourceIndex, owner: Target) -> Iterator[Target]:
    for definition in code.resolve(owner).definitions:
        if isinstance(definition.node, ast.ClassDef):
            nodes = [cls.node for cls in code.classes.mro(definition)]
            scopes = [code.classes.scope(n) for n in nodes if isinstance(n, ast.ClassDef)]
        else:
            scope = definition.module and definition.is_module and definition.module.scope
            scopes = [scope] if scope else []
        for name in (name for scope in scopes for name in scope.names if name.isidentifier()):
            yield Target(owner.module, (*owner.path, name))


def _tokens(code: SourceIndex, target: Target) -> list[str]:
    text = code.skimmed(target)
    return [word for word in re.findall(r"\w+|[-+*/%<>]", text) if word != target.name]


def _nearness(old: str, new: str) -> float:
    return SequenceMatcher(None, old.split("."), new.split(".")).ratio()


def _likeness(old: list[str], new: list[str]) -> float:
    matcher = SequenceMatcher(None, old, new)
    return matcher.ratio() if matcher.quick_ratio() >= 0.4 else 0.0


def _moved_module(code: SourceIndex, name: str, base: SourceIndex | None) -> Target | None:
    parts = name.split(".")
    had = base.module(name) if base else None
    if base and not had and base.resolve(Target(".".join(parts[:-1]), (parts[-1],))).is_defined:
        return None
    files = code.files(parts[0])
    known = {*files, *(module.rpartition(".")[0] for module in files)}
    old_names = set(had.scope.names) if had and had.scope else set()
    scores: dict[str, float] = {}
    for other in sorted(known - {name}):
        if other.rpartition(".")[2] != parts[-1] or (had and base and base.has_module(other)):
            continue
        module = code.module(other)
        names = set(module.scope.names) if module and module.scope and old_names else set()
        shared = len(names & old_names) / len(old_names) if old_names else 0.0
        if shared >= 0.5 or not old_names:
            scores[other] = shared + _nearness(name, other)
    if not old_names and len(scores) > 3:
        return None  # One more "utils" or "ops" is no evidence.
    best = max(scores, key=scores.__getitem__, default=None)
    return Target(best) if best else None
