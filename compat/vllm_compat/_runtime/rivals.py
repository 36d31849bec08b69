"""Living beside another package that patches the same code: going on top of it, or losing to it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from vllm_compat._declare.target import Target
from vllm_compat._runtime import displacement
from vllm_compat._runtime.building import is_a, is_function
from vllm_compat._runtime.displacement import Newcomer
from vllm_compat._runtime.entry import Binding, Loss, PatchRecord
from vllm_compat._runtime.owners import foreign_owner, root_of
from vllm_compat._runtime.stacks import Stack, Stacks


def packages_to_watch(entries: Iterable[PatchRecord]) -> set[str]:
    """Globs of the packages whose imports may take a target. Plugins are named ``vllm_*``."""
    standing = [entry for entry in entries if not (entry.ended or entry.internal)]
    named = {binding.variant.over for entry in standing for binding in entry.bindings}
    return {*filter(None, named), "vllm_*"} if standing else set()


def is_outermost(module: str) -> bool:
    """False inside another import of its package, which may be half-way through a change."""
    root, frame = root_of(module), inspect.currentframe()
    while frame is not None:
        if (
            frame.f_code.co_name == "<module>"
            and root_of(frame.f_globals.get("__name__", "")) == root
        ):
            return False
        frame = frame.f_back
    return True


def to_go_over(binding: Binding) -> list[Newcomer]:
    if binding.entry.ended:
        return []
    found = []
    for newcomer in binding.newcomers()[0]:
        is_here = newcomer.place == binding.variant.target
        if newcomer.owner is None:  # The package has put back what it once found there.
            is_due = is_here and bool(binding.variant.over) and len(binding.layers) > 1
            is_due = is_due and not newcomer.references
        else:
            is_due = root_of(newcomer.owner) == binding.stays_over
        is_followed = any(b.variant.target == newcomer.place for b in binding.entry.bindings)
        is_elsewhere = binding.variant.over and not (newcomer.references or is_followed)
        if is_due and (is_here or is_elsewhere):
            found.append(newcomer)
    return found


def follow(binding: Binding, newcomer: Newcomer) -> Binding:
    """Wrap a newcomer that stands under another name as well."""
    entry = binding.entry
    follower = Binding(entry, replace(binding.variant, target=newcomer.place))
    entry.bindings = [*entry.bindings, follower]
    return follower


def step_out_from_under(binding: Binding, newcomer: Newcomer, stacks: Stacks) -> list[Stack]:
    """Keep a wrap that moves on top from running twice. Returns the stacks to build anew."""
    if binding.slot is None or not binding.in_place:
        return []
    slot, stack = binding.slot, stacks.all[binding.slot]
    if any(reference.put is None for reference in newcomer.references):
        if not slot.is_intact():
            return []
        stack.wanted.remove(binding)  # A subclass has taken the name, and calls its base.
        return [stack]
    below = slot.base
    for other, shape in stack.built:
        if other.stays_over == binding.stays_over:
            break
        below = shape
    displacement.hand_down(newcomer.references, below, slot.owner, slot.name)
    return []


def describe(entry: PatchRecord, loss: Loss) -> str:
    effect = "calls that go there skip the patch" if loss.is_partial else "the patch no longer runs"
    wraps = (b for b in entry.bindings if b.variant.target == loss.target)
    can_stay = any(b.variant.action == "wrap" and not b.stays_over for b in wraps)
    return f"{loss.how}, so {effect}" + (". A wrap with over= stays on top" if can_stay else "")


def lost_edit(entry: PatchRecord, stacks: Stacks) -> Loss | None:
    """The first edited function that calls no longer reach."""
    for target in entry.edited_functions:
        if not entry.edited_modules.get(target.module):
            continue
        places, is_partial = displacement.swaps(target)
        takers = [_taker(place, target, stacks) for place in places]
        taker = _taker(target, target, stacks)
        how = "{} has replaced {}, and does not call the edited code"
        if taker:
            return Loss(target, how.format(taker, target))
        for place, taker in zip(places, takers, strict=True):
            if taker:
                return Loss(target, how.format(taker, place), is_partial or not all(takers))
    return None


def _taker(place: Target, target: Target, stacks: Stacks) -> str | None:
    def is_edited(value: Any) -> bool:
        is_native = is_function(value) and value.__globals__.get("__name__") == target.module
        return is_native and value.__code__.co_name == target.name

    owner, value = displacement.resolved(place)
    taker = None
    for stack in reversed(list(stacks.all.values())):
        if stack.built and (stack.slot.installed is value or stack.slot.installed is owner):
            bottom = stack.built[0][0]
            if bottom.variant.action != "wrap":
                taker = f"patch {bottom.entry.selection.patch.id}"
            value = stack.slot.pristine
    taker = taker or foreign_owner(value, target.module)
    if taker is None and is_a(owner, type):
        taker = foreign_owner(owner, target.module)
    return taker if taker and not displacement.leads_to(place, target, is_edited) else None
