"""The slots of this process: which layers each has, and bringing it in line with them.

The lock covers bookkeeping and ``setattr`` only. Imports and patch code run outside it, because a
lock that is held across an import deadlocks with Python's own module locks.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from vllm_compat._declare.target import Target
from vllm_compat._runtime import aliases, tracers
from vllm_compat._runtime.building import AttributeParts, is_a, is_function
from vllm_compat._runtime.entry import Binding
from vllm_compat._runtime.slot import Slot, home_of, lookup


class LayerError(Exception):
    """One layer could not be built. The cause is chained."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding


@dataclass(eq=False)
class Stack:
    slot: Slot
    #: The bindings that want to be here, and those that are, each with its result.
    wanted: list[Binding] = field(default_factory=list)
    built: list[tuple[Binding, AttributeParts]] = field(default_factory=list)
    builders: set[int] = field(default_factory=set)
    follows_aliases: bool = False
    #: The places that were repaired, and those that held a new class or object beforehand.
    repaired: set[tuple[int, str]] = field(default_factory=set)
    bystanders: set[tuple[int, str]] = field(default_factory=set)

    def layers(self) -> list[Binding]:
        """One layer for each patch that is still in the running, bottom first."""
        live = {binding.entry: binding for binding in self.wanted if not binding.entry.ended}
        return sorted(live.values(), key=lambda binding: binding.position[1:])


class Stacks:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._by_place: dict[tuple[int, str], Stack] = {}
        self._by_value: dict[int, Stack] = {}
        self.all: dict[Slot, Stack] = {}

    def find(self, owner: Any, name: str, target: Target) -> Stack:
        """The stack of this attribute, under whichever name it was first reached."""
        stack = self._by_place.get((id(owner), name))
        if stack and stack.built and stack.slot.is_intact():
            return stack
        if stack and stack.layers() and not stack.built:
            return stack
        in_module = is_a(owner, ModuleType)
        key = id(lookup(owner, name)[0]) if in_module else 0
        stack = self._by_value.get(key)
        if stack and id(stack.slot.installed) == key and stack.layers():
            return stack
        slot = Slot(owner, name, target)
        stack = self.all[slot] = self._by_place[id(owner), name] = Stack(slot)
        if in_module and slot.is_native:
            self.follow_aliases(stack)
        return stack

    def follow_aliases(self, stack: Stack) -> None:
        stack.follows_aliases = True
        if aliases.has_identity(stack.slot.pristine):
            self._by_value[id(stack.slot.pristine)] = stack

    def has_installed(self, *values: object) -> bool:
        installed = [slot.installed for slot, stack in list(self.all.items()) if stack.built]
        return not set(map(id, values)).isdisjoint(map(id, installed))

    def sync(self, stack: Stack) -> None:
        """Build the wanted layers and install them. Layers that stay as they are are reused."""
        thread = threading.get_ident()
        if thread in stack.builders:  # A factory's import led back here. The outer call goes on.
            return
        stack.builders.add(thread)
        try:
            while not self._try_sync(stack):
                pass
        finally:
            stack.builders.discard(thread)

    def _try_sync(self, stack: Stack) -> bool:
        slot = stack.slot
        with self.lock:
            layers, before = stack.layers(), stack.built
        built: list[tuple[Binding, AttributeParts]] = []
        for old, binding in zip(before, layers, strict=False):
            if old[0] is not binding:
                break
            built.append(old)
        for binding in layers[len(built) :]:
            reviewed = binding.variant not in binding.entry.selection.unreviewed
            try:
                below = built[-1][1] if built else slot.base
                built.append((binding, slot.build(binding.variant, below, reviewed=reviewed)))
            except BaseException as error:
                raise LayerError(binding) from error
        with self.lock:
            if stack.built is not before or stack.layers() != layers:
                return False
            if [binding for binding, _ in before] != layers:
                try:
                    slot.commit([shape for _, shape in built])
                except Exception as error:  # An immutable type, for one.
                    raise LayerError((layers or stack.wanted)[-1]) from error
                stack.built = built
                if stack.follows_aliases and is_function(AttributeParts.of(slot.installed).inner):
                    self._by_value[id(slot.installed)] = stack
            for binding in stack.wanted:
                if binding.slot is slot:
                    binding.in_place = not binding.entry.ended
        return True

    def sweep(self, stacks: Iterable[Stack], just_imported: str | None) -> None:
        """Point from-imports at what each slot holds now, in one pass over the modules."""
        with self.lock:
            changed = [stack for stack in stacks if stack.slot.stale]
            followed = [stack for stack in changed if stack.follows_aliases]
            # What a module has only just defined can be known only to modules that it imported.
            is_new = all(
                stack.slot.stale[0] is stack.slot.pristine
                and home_of(stack.slot.owner) == just_imported
                and getattr(stack.slot.base.inner, "__module__", None) == just_imported
                for stack in followed
            )
            values = [v for stack in followed for v in (*stack.slot.stale, stack.slot.installed)]
            is_new = is_new and all(is_function(AttributeParts.of(value).inner) for value in values)
            wanted = {id(value) for value in values if aliases.has_identity(value)}
            index = aliases.AliasIndex(wanted, just_imported if is_new else None)
            for stack in followed:
                _rebind(stack, index)
            _rebind_closures(followed, changed if is_new else self.all.values())
            for stack in changed:
                stack.slot.stale.clear()


def _rebind(stack: Stack, index: aliases.AliasIndex) -> None:
    slot = stack.slot
    if stack.built and not is_function(AttributeParts.of(slot.installed).inner):
        stack.bystanders |= {(id(space), name) for space, name in index.of(slot.installed)}
    spared = None
    for old in (value for value in slot.stale if value is not slot.installed):
        if aliases.has_identity(old):
            places = index.of(old)
        else:
            places = aliases.importers_of_constant(home_of(slot.owner), slot.name, old)
        for space, name in places:
            place = id(space), name
            if old is slot.pristine:
                slot.spare_references -= 1
                spared = _saved_copies(stack) if spared is None else spared
                if place in spared:
                    continue
                stack.repaired.add(place)
            elif place not in stack.repaired and not is_function(AttributeParts.of(old).inner):
                # A class or object is installed as it is, so a name for it may mean the new one.
                means_the_target = name == slot.name and place not in stack.bystanders
                if not means_the_target:
                    continue
            tracers.assign(space, name, slot.installed)


def _saved_copies(stack: Stack) -> set[tuple[int, str]]:
    """The globals through which a slot's own layers may call the original."""
    layers = [shape.inner for _, shape in stack.built if shape.inner is not stack.slot.base.inner]
    targets = (binding.variant.target for binding in stack.wanted)
    named = {(id(vars(sys.modules[t.module])), t.name) for t in targets if t.module in sys.modules}
    return aliases.globals_reached(layers, stack.slot.target.root) - named


def _rebind_closures(changed: list[Stack], holders: Iterable[Stack]) -> None:
    """Repair from-imports that a factory made of another patch's target."""
    now = {id(old): stack for stack in changed for old in stack.slot.stale if callable(old)}
    for holder in holders if now else ():
        layers = [shape.inner for _, shape in holder.built]
        below = set(map(id, (holder.slot.base.inner, *layers)))
        for cell, content in (pair for layer in layers for pair in aliases.cells(layer)):
            source = now.get(id(content))
            if source is None or source is holder or id(content) in below:
                continue
            if content is source.slot.pristine or is_function(AttributeParts.of(content).inner):
                cell.cell_contents = source.slot.installed
