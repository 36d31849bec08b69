"""What a site installs, and whether that can take upstream's calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from inspect import Parameter, Signature
from typing import Literal, NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Definition, canonical
from vllm_compat._resolve.scopes import dotted, last_name
from vllm_compat._scan.release import Release
from vllm_compat._scan.sites import SAVED, Site
from vllm_compat._scan.trace.objects import load
from vllm_compat._scan.trace.values import Class, Function, Ref, atoms_of, only
from vllm_compat._scan.trace.worlds import exact
from vllm_compat._static.callers import Call, find_calls
from vllm_compat._static.calls import judge_calls, judge_forwarding, upstream_signatures
from vllm_compat._static.signatures import Shape, applied, covers, misfit, refusal, signature_of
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
    found = _takes_calls(now, site.targets[index], part)
    if found.verdict is Verdict.OK:
        found = _forwards(site, index, part, now, base)
    elif _signatures(now, site.targets[index], part) == _signatures(base, site.target, part):
        before = _takes_calls(base, site.target, part)
        if before.verdict is found.verdict:
            note = f"already on {base.label}, {before.detail}"
            found = Judgement(Verdict.OK, note) if found.verdict is Verdict.SIGNATURE else OK
    if part.member and found.detail:
        return Judgement(found.verdict, f"{part.member}: {found.detail}")
    return found


def _forwards(site: Site, index: int, part: _Part, now: Release, base: Release) -> Judgement:
    """Whether upstream still takes the calls to the original that the base took."""
    target, was = now.target(site.targets[index]), base.target(site.target)
    calls = _calls_to_original(part.function, site.target) if not part.member else ()
    fitted = [call for call in calls if judge_forwarding(base.code, was, [call]) is OK]
    return judge_forwarding(now.code, target, fitted)


def _signatures(release: Release, written: str, part: _Part) -> object:
    subject = _subject(release, release.target(written), part)
    return subject and upstream_signatures(release.code, subject)


def _subject(release: Release, target: Target, part: _Part) -> Target | None:
    """The upstream callable that this part stands in for, if there is one."""
    if part.member not in (None, "__init__"):
        target = Target(target.module, (*target.path, str(part.member)))
    definitions = release.code.resolve(target).definitions
    is_property = part.function.kind == "property" or _decorators(definitions) & _PROPERTIES
    return target if any(found.node for found in definitions) and not is_property else None


def _takes_calls(release: Release, written: str, part: _Part) -> Judgement:
    target, function = release.target(written), part.function
    if (subject := _subject(release, target, part)) is None:
        return OK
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

    found = judge_calls(release.code, subject, signature, implicit=implicit, counts=counts)
    if found.verdict is Verdict.SIGNATURE and _is_placeholder(release, subject):
        return OK
    is_classmethod = "classmethod" in _decorators(definitions)
    if found.verdict is Verdict.SIGNATURE and implicit is None and is_classmethod:
        # A plain function in its place gets no `cls` from a call on the class.
        return judge_calls(release.code, subject, signature, implicit=0, counts=counts)
    if found.verdict is not Verdict.SIGNATURE and not is_local and part.member == "__init__":
        return combined([found, _takes_indirect_calls(release, subject, signature)])
    return found


def _is_placeholder(release: Release, target: Target) -> bool:
    """An uncalled ``def f(*args, **kwargs)`` does not say what it will be given."""
    kinds = [
        {parameter.kind for parameter in applied(signature, Shape(bound)).parameters.values()}
        for signature, bound in upstream_signatures(release.code, target)
    ]
    variadic = {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}
    return all(kind == variadic for kind in kinds) and not find_calls(release.code, target)


def _decorators(definitions: Iterable[Definition]) -> set[str]:
    return {
        last_name(d) for found in definitions for d in getattr(found.node, "decorator_list", ())
    }


def _takes_indirect_calls(release: Release, cls: Target, constructor: Signature) -> Judgement:
    """vLLM picks its pluggable classes at run time, into a variable that is named after them."""
    ours = applied(constructor, Shape(1))
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.name).lower()
    for signature, _ in upstream_signatures(release.code, cls):
        theirs = applied(signature, Shape(1))
        for name in () if covers(ours, theirs) else (cls.name, f"{snake}_cls", f"{snake}_class"):
            for module in release.code.search(cls.root, name, r"^\s+{}(:[^=]+)? = "):
                for node in ast.walk(module.tree) if module.tree else ():
                    if isinstance(node, ast.Call) and dotted(node.func) == [name] and node.keywords:
                        shape = Shape.of(node)
                        if not refusal(theirs, shape) and (why := misfit(theirs, ours, shape)):
                            place = f"{module.file}:{node.lineno}"
                            detail = f"the replacement cannot take the call at {place}: {why}"
                            return Judgement(Verdict.SIGNATURE, detail)
    return OK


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
    try:
        ours = canonical.code(function.node, annotations=False)
    except (RecursionError, ValueError):
        return "replacement"
    old, new = (re.findall(r"\w+", text.partition("\n")[2]) for text in (theirs, ours))
    return "copy" if SequenceMatcher(None, old, new).ratio() >= _COPIED else "replacement"
