"""A class or an object of the plugin's, put where vLLM has its own, cannot take a new call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from vllm_compat._contacts.contact import ContactKind, PatchContact
from vllm_compat._contacts.evaluator.values import Instance, atoms_of
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.hierarchy import Holding
from vllm_compat._contacts.lineage import Layer, Lineage, PluginLayer
from vllm_compat._contacts.scene import Scene
from vllm_compat._contacts.subclasses import Descent, OverrideContact, SubclassContact
from vllm_compat._declare.target import Target
from vllm_compat._resolve import foreign
from vllm_compat._resolve.scopes import dotted
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Change, Finding, Verdict
from vllm_compat._rules._subclassing import descent_of, substitutes, takes
from vllm_compat._upstream.call_texts import CLASS_HOOKS, calls_named
from vllm_compat._upstream.callers import calls_within
from vllm_compat._upstream.members import calls_on_attribute, sole_classes
from vllm_compat._upstream.returns import return_statements
from vllm_compat._upstream.signatures import (
    CallShape,
    refusal,
)
from vllm_compat._upstream.state import MADE
from vllm_compat._upstream.symbols import on_its_class

#: The plugin's class, and the one of vLLM's that it stands in for.
_Pair = tuple[Lineage, Lineage]


class _Refusal(NamedTuple):
    """The first two fields are the same on every release."""

    method: str
    #: Empty if it lacks the method.
    complaint: str
    place: str


def _complaint(ours: Lineage, name: str, shape: CallShape) -> str | None:
    """Empty if it lacks the method, and None if it takes the call or is judged as an override."""
    if ours.upstream_defining(name) or ours.defining("__getattr__"):
        return None
    for layer in ours.layers:
        if isinstance(layer, PluginLayer) and name in layer.methods:
            is_property = layer.members[name].kind == "property"
            return None if is_property else refusal(takes(layer.methods[name]), shape)
        if layer.may_define(name):
            return None
    return None if any(own.may_set(name) for own in ours.ours) else ""


def _worded(case: Case[Any], ours: Layer, why: _Refusal, change: Change, **more: Any) -> Finding:
    name = f"{ours.home.name}.{why.method}"
    if why.complaint:
        detail = f"{name} cannot take the call at {why.place}: {why.complaint}"
        step = f"Give {name} upstream's parameters."
        return case.finding(Verdict.SIGNATURE, detail, step, change=change, **more)
    detail = f"{ours.home.name} lacks {why.method}, which vLLM now calls at {why.place}"
    return case.finding(Verdict.MISSING, detail, f"Add {name}.", change=change, **more)


# Through a patch


@rule(PatchContact)
def judge_patch(case: Case[PatchContact]) -> Iterator[Finding]:
    before = case.before
    if case.base is case.release or before is None or not before.reach.may_run:
        return
    now, earlier = _stand_in(case.scene, case.contact), _stand_in(case.base_scene, before)
    if now and earlier:
        # The rule `signature` judges the methods that a class has.
        is_class = any(option.is_class for option in case.contact.replacements)
        yield from _unmet_calls(case, now, earlier, only_lacking=is_class)


def _unmet_calls(
    case: Case[Any], now: _Pair, earlier: _Pair, *, only_lacking: bool, **where: Any
) -> Iterator[Finding]:
    ours, theirs = now
    for name in sorted({name for layer in theirs.theirs for name in layer.members}):
        if foreign.is_dunder(name) or ours.upstream_defining(name):
            continue
        if only_lacking and ours.defining(name):
            continue
        if earlier[1].defining(name) and _calls_are_alike(case, name):
            continue
        why = _new_refusal(case, now, earlier, name)
        if why is None:
            continue
        method = theirs.upstream_defining(name)[-1].target(name)
        if why.complaint:
            yield _worded(case, ours.cls, why, case.change_of_parameters(method), **where)
        else:
            yield _worded(case, ours.cls, why, case.change(method, "is now called"), **where)


def _new_refusal(case: Case[Any], now: _Pair, before: _Pair, name: str) -> _Refusal | None:
    for why in _refused_calls(case.scene, *now, name):
        if all(why[:2] != old[:2] for old in _refused_calls(case.base_scene, *before, name)):
            return why
    return None


def _stand_in(scene: Scene, patch: PatchContact) -> _Pair | None:
    """Where a patch sets a class or a shared object."""
    hierarchy, target, ours = scene.hierarchy, patch.target, None
    if len(patch.replacements) != 1:
        return None
    [replacement] = patch.replacements
    if replacement.is_class and replacement.home:
        ours = hierarchy.plugin_class(replacement.home)
    elif not replacement.is_known and len(target.path) == 1:
        ours = _class_of_object(scene, patch)
        target = on_its_class(scene.release, Target(target.module, (*target.path, "any"))).owner
    if not isinstance(ours, PluginLayer):
        return None
    return hierarchy.lineage(ours), hierarchy.lineage(hierarchy.layer_at(target))


def _class_of_object(scene: Scene, patch: PatchContact) -> Layer | None:
    for site in scene.survey.sites:
        if (site.place, site.name) == (patch.place, patch.name):
            match list(atoms_of(site.value)):
                case [Instance(cls)] if cls:
                    return scene.hierarchy.layer(cls)
    return None


def _calls_are_alike(case: Case[Any], name: str) -> bool:
    calls = calls_named(case.release, name, True)
    return not calls or calls <= calls_named(case.base, name, True)


def _refused_calls(scene: Scene, ours: Lineage, theirs: Lineage, name: str) -> Iterator[_Refusal]:
    texts = calls_named(scene.release, name, True) if theirs.defining(name) else ()
    modules = {text.module for text in texts if _complaint(ours, name, text.shape) is not None}
    method = theirs.cls.target(name)
    for call in calls_within(scene.release, method, tuple(sorted(modules))) if modules else ():
        complaint = _complaint(ours, name, call.shape)
        is_inside = call.receiver in ("self", "super") or theirs.layer_at(call.caller.owner)
        if complaint is None or is_inside or not call.is_certain:
            continue
        if not scene.replaces(call.caller):
            yield _Refusal(name, complaint, call.place)


# Through a hook that returns a class


@rule(OverrideContact)
def judge_returned(case: Case[OverrideContact]) -> Iterator[Finding]:
    if not case.contact.node.name.endswith(CLASS_HOOKS):
        return
    for statement in return_statements(case.contact.node):
        path = dotted(statement.value) if statement.value else []
        now = path and _look_alike(case.scene, case.contact.layer, path)
        earlier = now and _look_alike(case.base_scene, case.contact.layer, path)
        if now and earlier and now[1].checksums != earlier[1].checksums:
            own = now[0].ours[0]
            place = Place(own.scope.file.path, own.span.start)
            yield from _unmet_calls(case, now, earlier, only_lacking=False, place=place)


def _look_alike(scene: Scene, holder: PluginLayer, path: list[str]) -> _Pair | None:
    """A class without a base in vLLM, and the one of vLLM's that its name ends in."""
    hierarchy = scene.hierarchy
    ours = hierarchy.lineage(hierarchy.named(holder.scope, path))
    if not ours.ours or ours.theirs:
        return None
    models = [cls for cls in sole_classes(scene.release) if ours.cls.home.name.endswith(cls.name)]
    model = max(models, key=lambda cls: len(cls.name), default=None)
    return (ours, hierarchy.lineage(hierarchy.layer_at(model))) if model else None


# Through an attribute that a subclass, or a patched-in method, sets


@rule(SubclassContact)
def judge_attributes(case: Case[SubclassContact]) -> Iterator[Finding]:
    yield from _unmet_by_held(case, case.contact.descent, case.contact.descent.now.ours[0].span)


@rule(PatchContact)
def judge_patched_attributes(case: Case[PatchContact]) -> Iterator[Finding]:
    for method in substitutes(case):
        if MADE.search(method.scope.file.text_of(method.node)) and (
            descent := descent_of(case, method)
        ):
            lines = range(method.node.lineno, (method.node.end_lineno or 0) + 1)
            yield from _unmet_by_held(case, descent, lines)


def _unmet_by_held(case: Case[Any], descent: Descent, lines: range) -> Iterator[Finding]:
    if descent.is_unchanged:
        return
    earlier = {h.place: h for h in case.base_scene.hierarchy.holdings(descent.before.ours[0])}
    for holding in case.scene.hierarchy.holdings(descent.now.ours[0]):
        if holding.place not in earlier or holding.place.line not in lines:
            continue
        refusals = _refused_by_held(case.scene, descent.now, holding)
        before = earlier[holding.place]
        known = _refused_by_held(case.base_scene, descent.before, before) if refusals else {}
        for key, (why, caller) in refusals.items():
            if key not in known:
                change = case.change(caller, f"now calls `{holding.attribute}.{why.method}`")
                where = {"place": holding.place, "through": ContactKind.OVERRIDE}
                yield _worded(case, holding.held, why, change, **where)


def _refused_by_held(
    scene: Scene, holder: Lineage, holding: Holding
) -> dict[object, tuple[_Refusal, Target]]:
    held = scene.hierarchy.lineage(holding.held)
    found: dict[object, tuple[_Refusal, Target]] = {}
    for home in dict.fromkeys(user.owner for user in holder.upstream_users(holding.attribute)):
        for call in calls_on_attribute(scene.release, home, holding.attribute):
            complaint = _complaint(held, call.name, call.shape)
            caller = Target(home.module, (*home.path, call.caller))
            if complaint is not None and holder.runs(caller, scene.patches_out):
                why = _Refusal(call.name, complaint, call.place)
                found.setdefault(why[:2], (why, caller))
    return found
