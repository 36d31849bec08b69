"""Whether a change may be made to a slot, and what to warn of once it is."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import ModuleType

from vllm_compat._declare.gates import is_importing
from vllm_compat._resolve import Codebase, causes
from vllm_compat._resolve.copies import ImportTimeUse, import_time_uses, refusal_for
from vllm_compat._resolve.source_readers import may_pass, source_reader
from vllm_compat._runtime import aliases, leftovers, refusals
from vllm_compat._runtime.building import AttributeParts, Refusal, is_a, is_function
from vllm_compat._runtime.entry import Binding, PatchRecord
from vllm_compat._runtime.owners import author, foreign_owner, module_text, root_of
from vllm_compat._runtime.slot import ABSENT, Slot, home_of
from vllm_compat._runtime.stacks import Stack, Stacks


def other_owner(binding: Binding, slot: Slot, stacks: Stacks) -> str | None:
    """The module, neither upstream's nor a patch's, that has put the slot's value there."""
    if binding.entry.internal or slot.base.inner is ABSENT:
        return None
    if binding.variant.kernel:  # A platform's own kernel takes that one kernel, not the patch.
        return None
    module = binding.variant.target.module
    homes = [module, home_of(sys.modules[module])]
    if slot.definer is not None and slot.definer is not slot.owner:
        homes.append(home_of(slot.definer))
    owner = foreign_owner(slot.pristine, *homes)
    return None if owner and stacks.has_installed(slot.pristine, slot.definer) else owner


def rival(binding: Binding, stack: Stack) -> PatchRecord | None:
    """Another patch that replaces or adds the same attribute."""
    others = (
        b for b in stack.layers() if b.variant.action != "wrap" and b.entry is not binding.entry
    )
    return next((other.entry for other in others if binding.variant.action != "wrap"), None)


def _installed_source() -> Codebase:
    """A new one each time, so that a server does not keep the syntax trees."""
    return Codebase.installed(lambda package: None)


def _import_time_uses(binding: Binding, slot: Slot) -> list[ImportTimeUse]:
    """Where a value has been used up, in its own module and in those that got at it before us."""
    target, inner = binding.variant.target, slot.base.inner
    if inner is ABSENT or is_function(inner) or is_a(inner, type):
        return []
    if f"def {target.name}(" in module_text(target.module):  # A kernel, or the like.
        return []
    handles = {id(slot.pristine), id(slot.owner), id(sys.modules[target.module])}
    importers = []
    for space in aliases.namespaces():
        module = str(space.get("__name__"))
        if root_of(module) != target.root or is_importing(module):
            continue
        if not handles.isdisjoint(map(id, list(space.values()))):
            importers.append(module)
    mended = [other.variant.target for other in binding.entry.bindings]
    return import_time_uses(_installed_source(), target, mended, importers)


def _source_reader(binding: Binding, slot: Slot) -> str | None:
    target, inner = binding.variant.target, AttributeParts.of(slot.pristine).inner
    if binding.variant.action != "wrap" or binding.entry.internal or not is_function(inner):
        return None
    homes = {author(inner), str(inner.__module__)}
    if not is_a(slot.owner, ModuleType):
        homes.update(map(author, getattr(slot.owner, "__mro__", ())))
    for module in homes:
        if root_of(module) == target.root and may_pass(module_text(module), target.name):
            return source_reader(_installed_source(), target)
    return None


def refuse(binding: Binding, slot: Slot) -> None:
    inner = slot.base.inner
    is_placeholder = not slot.is_own and getattr(slot.pristine, "__isabstractmethod__", False)
    if binding.variant.action == "add" and inner is not ABSENT and not is_placeholder:
        raise Refusal(
            "upstream already has it. Delete the patch, narrow its range, or use replace()"
        )
    refusals.refuse_target(slot.owner, slot.name, inner, adding=inner is ABSENT)
    if place := _source_reader(binding, slot):
        raise Refusal(causes.source_is_read(place))
    uses = _import_time_uses(binding, slot)
    if cause := refusal_for(uses):
        raise Refusal(cause)
    if uses:
        slot.cautions.append(causes.partly_copied(binding.variant.target, list(map(str, uses))))


def advice(binding: Binding, stack: Stack, *, late: bool) -> Iterator[str]:
    slot, target = stack.slot, binding.variant.target
    yield from refusals.cautions(target, slot.pristine, slot.installed, late=late)
    yield from slot.cautions
    shape = AttributeParts.of(slot.pristine)
    called = shape.cache or shape.inner
    is_code = is_function(shape.inner) or is_a(called, type)
    if slot.spare_references > 0 and slot.is_native and is_code and not shape.is_attribute:
        slot.spare_references = 0
        if held := leftovers.holders(called, slot.pristine, target.root):
            yield (
                f"the unpatched {target} is still held by {', '.join(held)}. Calls through that "
                "skip the patch: patch the holder too, or apply earlier"
            )
