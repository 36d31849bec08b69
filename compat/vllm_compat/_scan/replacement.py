"""What a site installs, and whether that can take upstream's calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._scan.release import Release
from vllm_compat._scan.sites import SAVED, Site
from vllm_compat._scan.trace.objects import load
from vllm_compat._scan.trace.values import Class, Function, Ref, atoms_of, only
from vllm_compat._scan.trace.worlds import exact
from vllm_compat._source import canonical
from vllm_compat._source.scopes import dotted, last_name
from vllm_compat._static.callers import Call
from vllm_compat._static.calls import judge_calls, judge_forwarding, upstream_signatures
from vllm_compat._static.signatures import Shape, applied, signature_of
from vllm_compat._static.verdicts import OK, Judgement, Verdict, combined

#: From the most to the least exposed to a change in upstream's body.
Style = Literal["copy", "replacement", "wrapper"]
_COPIED = 0.5
_PROPERTIES = {"property", "cached_property"}


class _Part(NamedTuple):
    """A function of the replacement: the whole of it, or one method of a class."""

    function: Function
    member: str | None = None


def installed(site: Site, release: int) -> list[Function | Class]:
    value = only(site.value, exact(release)) or site.value
    return list({a.node: a for a in atoms_of(value) if isinstance(a, Function | Class)}.values())


def _parts(code: Function | Class) -> Iterator[_Part]:
    if isinstance(code, Function):
        yield _Part(code)
        return
    for name in dict.fromkeys(name for cls in code.lineage() for name in cls.members):
        methods = [atom for atom in atoms_of(code.lookup(name) or ()) if isinstance(atom, Function)]
        if len(methods) == 1:
            yield _Part(methods[0], name)


def judge_fit(site: Site, index: int, now: Release, base: Release) -> Judgement:
    """A misfit that the base has too, with the same parameters, is not this release's doing."""
    options = [
        combined(_judge_part(site, index, part, now, base) for part in _parts(code))
        for code in ([] if site.idiom == "table" else installed(site, index))
    ]
    worst = combined(options)
    if worst.verdict is Verdict.SIGNATURE and any(o.verdict is Verdict.OK for o in options):
        return Judgement(Verdict.UNKNOWN, f"for one of its possible replacements, {worst.detail}")
    return worst


def _judge_part(site: Site, index: int, part: _Part, now: Release, base: Release) -> Judgement:
    target, was = now.target(site.targets[index]), base.target(site.target)
    subject, old_subject = _subject(now, target, part), _subject(base, was, part)
    if subject is None:
        return OK
    found = _takes_calls(now, target, subject, part, site.targets[index])
    if found.verdict is not Verdict.OK and old_subject:
        signatures = upstream_signatures(now.code, subject)
        if signatures == upstream_signatures(base.code, old_subject):
            before = _takes_calls(base, was, old_subject, part, site.target)
            if before.verdict is found.verdict is Verdict.SIGNATURE:
                found = Judgement(Verdict.OK, f"already on {base.label}, {before.detail}")
            elif before.verdict is found.verdict:
                found = OK
    elif found.verdict is Verdict.OK:
        found = OK
    if found.verdict is Verdict.OK and old_subject and not part.member:
        # Only calls that fit the base count: the original may be bound in a way not seen here.
        calls = [
            call
            for call in _calls_to_original(part.function, site.target)
            if judge_forwarding(base.code, was, [call]).verdict is Verdict.OK
        ]
        found = combined([found, judge_forwarding(now.code, target, calls)])
    if part.member and found.detail:
        return Judgement(found.verdict, f"{part.member}: {found.detail}")
    return found


def _subject(release: Release, target: Target, part: _Part) -> Target | None:
    """The upstream callable that this part stands in for, if there is one."""
    if part.member not in (None, "__init__"):
        target = Target(target.module, (*target.path, str(part.member)))
    nodes = [definition.node for definition in release.code.resolve(target).definitions]
    decorators = {last_name(d) for node in nodes for d in getattr(node, "decorator_list", ())}
    is_property = part.function.kind == "property" or decorators & _PROPERTIES
    return target if any(nodes) and not is_property else None


def _takes_calls(
    release: Release, target: Target, subject: Target, part: _Part, written: str
) -> Judgement:
    function = part.function
    given = Shape(len(function.bound), tuple(name for name, _ in function.keywords))
    signature = applied(signature_of(function.node.args), given)
    definitions = release.code.resolve(target).definitions
    on_class = part.member or (len(target.path) > 1 and target == release.split(written))
    implicit: int | None
    if not on_class or function.bound or function.kind == "staticmethod":
        implicit = 0
    else:
        implicit = 1 if part.member or function.kind == "classmethod" else None

    # Where a plain module only imports the name, no other module's calls reach the replacement.
    module = release.code.module(target.module)
    is_local = (
        len(target.path) == 1
        and part.member in (None, "__init__")
        and not (module and module.folders)
        and all(definition.target.module != target.module for definition in definitions)
    )

    def counts(call: Call) -> bool:
        return not is_local or call.module.name == target.module

    return judge_calls(release.code, subject, signature, implicit=implicit, counts=counts)


def _calls_to_original(function: Function, target: str) -> Iterator[ast.Call]:
    for node in ast.walk(function.node):
        if isinstance(node, ast.Call) and _is_original(function, node.func, target):
            yield node


def _is_original(function: Function, node: ast.expr, target: str) -> bool:
    return isinstance(node, ast.Name) and Ref(target) in atoms_of(load(function.scope, node.id))


def style_of(site: Site, base: Release) -> Style:
    """Whether the replacement copies upstream's body, calls the original, or does neither."""
    if site.idiom in ("wrapt", "table"):
        return "wrapper"
    target = base.target(site.target)
    styles = {_style(site, part, base, target) for c in installed(site, 0) for part in _parts(c)}
    if "copy" in styles:
        return "copy"
    return "wrapper" if styles == {"wrapper"} else "replacement"


def _style(site: Site, part: _Part, base: Release, target: Target) -> Style:
    function = part.function
    for node in ast.walk(function.node):
        if isinstance(node, ast.Call):
            name, receiver = last_name(node.func), getattr(node.func, "value", None)
            if (
                _is_original(function, node.func, site.target)
                or (dotted(node.func) and SAVED.search(name))
                or (name == part.member and last_name(receiver) == "super")
            ):
                return "wrapper"
    if part.member:
        target = Target(target.module, (*target.path, part.member))
    theirs = base.code.source(target, annotations=False)
    if theirs is None:
        return "wrapper" if part.member else "replacement"
    ours = canonical.code(function.node, annotations=False)
    words = [re.findall(r"\w+", text.partition("\n")[2]) for text in (theirs, ours)]
    return "copy" if SequenceMatcher(None, *words).ratio() >= _COPIED else "replacement"
