"""Whether a change may be made to a slot, and what to warn of once it is."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from vllm_compat._runtime import leftovers, refusals
from vllm_compat._runtime.building import AttributeParts, Refusal, is_a, is_function
from vllm_compat._runtime.entry import Binding, PatchRecord
from vllm_compat._runtime.owners import foreign_owner
from vllm_compat._runtime.slot import ABSENT, Slot, home_of
from vllm_compat._runtime.stacks import Stack, Stacks


def other_owner(binding: Binding, slot: Slot, stacks: Stacks) -> str | None:
    """The module, neither upstream's nor a patch's, that has put the slot's value there."""
    if binding.entry.internal or slot.base.inner is ABSENT:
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


def refuse(binding: Binding, slot: Slot) -> None:
    inner = slot.base.inner
    is_placeholder = not slot.is_own and getattr(slot.pristine, "__isabstractmethod__", False)
    if binding.variant.action == "add" and inner is not ABSENT and not is_placeholder:
        raise Refusal(
            "upstream already has it. Delete the patch, narrow its range, or use replace()"
        )
    refusals.refuse_target(slot.owner, slot.name, inner, adding=inner is ABSENT)


def advice(binding: Binding, stack: Stack, *, late: bool) -> Iterator[str]:
    slot, target = stack.slot, binding.variant.target
    yield from refusals.cautions(target, slot.pristine, slot.installed, late=late)
    shape = AttributeParts.of(slot.pristine)
    called = shape.cache or shape.inner
    is_code = is_function(shape.inner) or is_a(called, type)
    if slot.spare_references > 0 and slot.is_native and is_code and not shape.is_attribute:
        slot.spare_references = 0
        if held := leftovers.holders(called, slot.pristine):
            yield (
                f"the unpatched {target} is still held by {', '.join(held)}. Calls through that "
                "skip the patch: patch the holder too, or apply earlier"
            )
