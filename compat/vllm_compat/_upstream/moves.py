"""Where a name went."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Module
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._upstream.index import SourceIndex, without_remarks
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.signatures import signature_of
from vllm_compat._upstream.symbols import symbol

_DEFINES = r"^\s*(async\s+def|def|class)\s+{}|^{}\s*[:=]"
#: A name that more modules than this define says nothing about where one of them went.
_MAX_NAMESAKES = 25
#: How much more alike than any other candidate a certain successor's code has to be.
_MARGIN = 0.1
_STUB_WORDS = {"def", "class", "self", "pass", "return", "None", "raise", "NotImplementedError"}


@fact
def moved_to(release: Release, target: Target, base: Release | None) -> Target | None:
    """The likely new name of a symbol or module that the release lacks.

    With a `base` that has it, bodies are compared, and what was already there is ruled out.
    """
    return _find_move(release.code, target, base.code if base else None)


@fact
def certain_move(release: Release, target: Target, base: Release) -> Target | None:
    """The same, only where the evidence leaves no doubt. Code can be rewritten to use it."""
    new = moved_to(release, target, base)
    if new is None or release.code.resolve(new).exists is False:
        return None
    if not _is_certain(release.code, target, base.code, new):
        return None
    # A package that handed out the old name usually hands out the new one.
    beside = Target(target.module, new.path)
    is_beside = len(new.path) == 1 and symbol(release, beside).homes == symbol(release, new).homes
    return beside if is_beside else new


def _is_certain(code: SourceIndex, target: Target, base: SourceIndex, new: Target) -> bool:
    before, after = base.resolve(target).definitions, code.resolve(new).definitions
    if not before or not after:
        return False
    home = before[0].target
    if before[0].is_module or after[0].is_module:
        return _is_same_module(before[0].module, after[0].module)
    if new in (home, _forwarded_to(base, home)):
        return True
    if type(before[0].node).__name__ != type(after[0].node).__name__ and home.name != new.name:
        return False
    likeness = _likeness(_tokens(base, target), _tokens(code, new))
    for other in _scores(code, target, base, new.owner):
        # One that kept the name has no rival among those that did not.
        is_rival = new.name != target.name or other.name == target.name
        is_close = _likeness(_tokens(base, target), _tokens(code, other)) > likeness - _MARGIN
        if is_rival and is_close and code.resolve(other).definitions != after:
            return False
    if new.name == target.name:
        return likeness >= 0.5 or _uses_followed(code, base, target.name, target.module, new.module)
    # Fields and constants all look alike, as stubs do.
    is_code = isinstance(before[0].node, DefNode | ast.ClassDef)
    is_telling = is_code and len(set(_tokens(base, target)) - _STUB_WORDS) >= 3
    is_respelled = target.name.strip("_").lower() == new.name.strip("_").lower()
    if likeness >= 0.9 and (is_telling or is_respelled):
        return True
    return _uses_followed(code, base, target.name, target.name, new.name)


def _is_same_module(old: Module | None, new: Module | None) -> bool:
    """Whether it kept most of what it defined."""
    if old is None or new is None:
        return False
    own = {node.name for node in getattr(old.tree, "body", ()) if hasattr(node, "name")}
    lost = own - set(new.scope.names if new.scope else ())
    return 2 * len(lost) <= len(own)


def _uses_followed(code: SourceIndex, base: SourceIndex, name: str, old: str, new: str) -> bool:
    """Whether most of upstream's lines that said `old` are still there, and now say `new`.

    Only modules that mention `name` count. Where that stays, the lines are their imports.
    """
    word, files, votes = re.compile(rf"\b{re.escape(old)}\b"), code.files("vllm"), []
    defines = re.compile(rf"\s*((async def|def|class) |{re.escape(old)}(:| =))")
    for module in base.search("vllm", name):
        now = files.get(module.name, b"").decode(errors="replace")
        for line in without_remarks(module.text).split("\n") if now else ():
            if old not in line or not word.search(line) or defines.match(line):
                continue
            kept = line.partition(" import ")[0] if old != name else line
            votes.append(word.sub(new, kept).strip() in now)
    return 2 * sum(votes) > len(votes)


def _forwarded_to(base: SourceIndex, target: Target) -> Target | None:
    """What a deprecated function stood for, if it did nothing but call that with its arguments."""
    for _, module, node in base.resolve(target).definitions:
        if module is None or not isinstance(node, DefNode) or len(target.path) > 1:
            return None
        *preamble, last = node.body
        call = last.value if isinstance(last, ast.Return) else None
        if not isinstance(call, ast.Call) or not all(map(_only_warns, preamble)):
            return None
        passed = [ast.unparse(each) for each in (*call.args, *call.keywords)]
        own = signature_of(node.args).parameters.values()
        if len(passed) != len(own):
            return None
        for text, each in zip(passed, own, strict=True):
            if text.lstrip("*") not in (each.name, f"{each.name}={each.name}"):
                return None
        for found in base.evaluate(module, call.func, None).definitions:
            theirs = base.arguments(found)
            is_open = bool(node.args.vararg and node.args.kwarg)
            if theirs and (is_open or _defaults(theirs) == _defaults(node.args)):
                return found.target
    return None


def _defaults(spec: ast.arguments) -> tuple[str, list[str]]:
    values = filter(None, [*spec.defaults, *spec.kw_defaults])
    return str(signature_of(spec)), [ast.unparse(value) for value in values]


def _only_warns(node: ast.stmt) -> bool:
    if not isinstance(node, ast.Expr):
        return isinstance(node, ast.Import | ast.ImportFrom)
    return isinstance(node.value, ast.Constant) or last_name(node.value).startswith("warn")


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
    home = before[0].target if before else target
    if home != target and code.resolve(home).is_defined:
        return home  # It was only a re-export that went.
    successor = _forwarded_to(base, home) if base else None
    if successor and code.resolve(successor).is_defined:
        return successor
    scores = _scores(code, target, base, owner)
    return max(scores, key=scores.__getitem__, default=None)


def _scores(
    code: SourceIndex, target: Target, base: SourceIndex | None, owner: Target
) -> dict[Target, float]:
    """The plausible new names. The likeliest has the highest score."""
    before = base.resolve(target).definitions if base else ()
    old = _tokens(base, target) if base else []
    home = before[0].target if before else target
    is_telling = bool(before) and not (len(target.path) > 1 and hasattr(before[0].node, "value"))
    scores: dict[Target, float] = {}
    candidates = dict.fromkeys(_namesakes(code, target))
    for holder in (owner, home.owner):
        # To follow the names that it had before would parse all that it imports.
        had = set(_members(base, holder)) if before and base else set()
        candidates |= dict.fromkeys(each for each in _members(code, holder) if each not in had)
    for candidate in candidates:
        found = code.resolve(candidate)
        if not found.is_defined or (before and base and base.resolve(candidate).is_defined):
            continue
        name = SequenceMatcher(None, target.name, candidate.name).ratio()
        body = _likeness(old, _tokens(code, candidate)) if old else 0.0
        if name == 1:
            plausible = len(target.path) == 1 or body >= 0.6
        elif old and base:
            # All switches and counts look alike, so a field's few words say nothing alone.
            renaming = target.name, target.name, candidate.name
            is_alike = body >= 0.75 and (is_telling or _uses_followed(code, base, *renaming))
            plausible = is_alike or (name >= 0.6 and body >= 0.5)
        else:
            plausible = name >= 0.8
        if plausible:
            nearness = _nearness(home.owner.dotted, candidate.owner.dotted)
            scores[candidate] = name + 2 * body + nearness
    return scores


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
