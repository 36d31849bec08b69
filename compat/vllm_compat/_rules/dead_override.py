"""Upstream called an override on the base and no longer does, so it is silently passed over."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.lineage import Lineage
from vllm_compat._contacts.subclasses import Descent, OverrideContact
from vllm_compat._contacts.typed.collect import TypedAttribute
from vllm_compat._declare.target import Target
from vllm_compat._resolve import foreign
from vllm_compat._rules._absence import Absence, absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._rules._subclassing import only_raises, takes
from vllm_compat._upstream.members import asked_after, outside_uses
from vllm_compat._upstream.signatures import CallShape, refusal
from vllm_compat._upstream.symbols import defines_attribute, symbol


@rule(OverrideContact)
def judge(case: Case[OverrideContact]) -> Iterator[Finding]:
    node, descents = case.contact.node, case.contact.descents
    if foreign.is_dunder(node.name) or any(_is_called(case, descent) for descent in descents):
        return
    lost = [descent for descent in descents if _was_called(case, descent)]
    if not lost or only_raises(node):
        return
    hook = lost[0].before.upstream_defining(node.name)[-1].target(node.name)
    why, successor, change = _loss(case, lost[0], hook)
    if _is_ported(lost[0], node.name, successor):
        return
    # vLLM's own calls go to a renamed hook, whoever else still calls the old one.
    is_renamed = (successor or "").rpartition(".")[2] in _new_hooks(lost[0])
    if not (is_renamed or lost[0].now.upstream_defining(node.name)) and _is_taken_over(case):
        return
    step = "Move its work to the hook that upstream now calls, or delete it."
    yield case.finding(
        Verdict.MISSING,
        f"{why}; vLLM never calls this override",
        f"Override {successor} instead." if successor else step,
        kind=FindingKind.NO_OP,
        moved_to=successor,
        change=change,
    )


def _is_called(case: Case[OverrideContact], descent: Descent) -> bool:
    name, lineage, release = case.contact.node.name, descent.now, case.release
    if lineage.upstream_defining(name):
        if _is_as_it_was(descent, name):
            return True
        is_called = lineage.is_called_by_upstream(name, case.scene.patches_out)
        return is_called or _is_called_by_plugin(case, lineage)
    if any(layer.may_define(name) for layer in lineage.layers if layer not in lineage.ours):
        return True
    if lineage.is_called_by_ancestors(name, case.scene.patches_out):
        return True
    if tried_first := asked_after(release, name):
        return not tried_first <= _new_hooks(descent).keys()
    # Where another class keeps a method of this name, the calls that remain are for that one.
    return bool(outside_uses(release, name)) and not defines_attribute(release, name)


def _new_hooks(descent: Descent) -> dict[str, Target]:
    """The class always has these, so a fallback from one of them to an old name is never taken."""
    hooks = {name: own.target(name) for own in descent.now.theirs for name in own.members}
    return {name: hooks[name] for name in hooks if not descent.before.upstream_defining(name)}


def _is_as_it_was(descent: Descent, name: str) -> bool:
    """Searching all of vLLM is slow. A hook that stays, uncalled, is nearly always reshaped."""
    old, new = ([own.members[name] for own in side.upstream_defining(name)] for side in descent)
    if not old or descent.is_unchanged:
        return True
    if (old[0].parameters, old[0].is_deprecated) != (new[0].parameters, new[0].is_deprecated):
        return False
    return set(descent.before.upstream_users(name)) <= set(descent.now.upstream_users(name))


def _is_called_by_plugin(case: Case[OverrideContact], lineage: Lineage) -> bool:
    """A method that upstream still has is its API, whoever calls it."""
    name, hierarchy = case.contact.node.name, case.scene.hierarchy
    if not name.startswith("_"):
        return hierarchy.spells(name, r"^[^#]*(?<!super\(\))\.{}")
    for heir in hierarchy.heirs(lineage.cls):
        for own in heir.ours:
            if set(own.users(name)) - {name}:
                return True
    return False


def _is_taken_over(case: Case[OverrideContact]) -> bool:
    """Whether the plugin calls it as upstream did: on an object, and not just to hand a call on."""
    name, survey = case.contact.node.name, case.scene.survey
    if name.startswith("_"):
        return False
    call = r"^[^#]*(?<!super\(\))(?<!\bself)(?<!\bcls)\.{}\("
    if refusal(takes(case.contact.node), CallShape(0)):
        call += r"(?!\))"  # Such a call is of a namesake.
    places = set(case.scene.hierarchy.places(name, call))
    if not places:
        return False
    # These are on vLLM's own objects, and are broken themselves.
    places -= {c.place for c in case.scene.contacts if isinstance(c, TypedAttribute)}
    return any(getattr(survey.unit_at(place), "name", "") != name for place in places)


def _was_called(case: Case[OverrideContact], descent: Descent) -> bool:
    name, before = case.contact.node.name, descent.before
    is_overridden = before.upstream_defining(name) and any(
        name in own.methods for own in before.ours
    )
    return bool(is_overridden) and before.is_called_by_upstream(name, case.base_scene.patches_out)


def _loss(case: Case[OverrideContact], descent: Descent, hook: Target) -> Absence:
    if symbol(case.release, hook).is_gone:
        hooks = _new_hooks(descent)
        for name in sorted(asked_after(case.release, hook.name) & hooks.keys()):
            why = f"{hook.owner} has {name} in place of {hook.name}, and never falls back to that"
            change = case.change(hook, f"was renamed to {hooks[name]}", now=hooks[name])
            return Absence(why, str(hooks[name]), change)
        return absence(case, hook)
    if descent.now.upstream_defining(hook.name):
        why = f"no code that runs for {descent.now.cls.home.name} calls {hook.name} any more"
        return Absence(why, None, case.change(hook, "is no longer called"))
    nearest = descent.now.theirs[0].home
    why = f"{nearest} no longer inherits {hook.name}"
    return Absence(why, None, case.change(nearest, f"no longer inherits `{hook.name}`"))


def _is_ported(descent: Descent, name: str, successor: str | None) -> bool:
    """Whether the class serves both releases: it has the new hook too, or calls the old from it."""
    for layer in descent.now.ours:
        for other in layer.members:
            if descent.now.upstream_defining(other) and not descent.before.upstream_defining(other):
                is_linked = other in layer.users(name) or name in layer.users(other)
                if is_linked or (successor or "").endswith(f".{other}"):
                    return True
    return False
