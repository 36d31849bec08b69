"""What the runtime knows about one patch, and the record that it reports."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass, field
from typing import Any

from vllm_compat._declare.gates import is_importing, spec_of
from vllm_compat._declare.patch import Variant
from vllm_compat._runtime.owners import foreign_owner
from vllm_compat._runtime.slot import Slot, locate, lookup
from vllm_compat._select.selection import PatchState, Selection


@dataclass(frozen=True)
class PatchStatus:
    """The state of one patch in this process."""

    id: str
    state: PatchState
    reason: str
    warnings: tuple[str, ...] = ()
    #: It was in place, and something else has since taken the symbol. The state is `superseded`.
    overwritten: bool = False
    #: It is `pending` although its module is loaded, and will stay so.
    missed: bool = False

    def as_dict(self) -> dict[str, Any]:
        return {**asdict(self), "warnings": list(self.warnings)}


@dataclass(eq=False)
class Binding:
    """One chosen variant, and the slot that it is a layer of."""

    entry: PatchRecord
    variant: Variant
    slot: Slot | None = None
    in_place: bool = False
    #: The thread that is applying it.
    busy: int | None = None
    #: Why it waits although its module is imported.
    deferred: str | None = None

    @property
    def position(self) -> tuple[int, bool, int, str]:
        """Classes before their methods; in a slot, a replacement first and then wraps by order."""
        patch = self.entry.selection.patch
        return len(self.variant.target.path), self.variant.action == "wrap", patch.order, patch.id

    def current(self) -> Any:
        """What the target's name leads to now."""
        try:
            return lookup(*locate(self.variant.target))[0]
        except Exception:
            return None

    def is_displaced(self) -> bool:
        module = self.variant.target.module
        loaded = module in sys.modules and not is_importing(module)
        return bool(self.slot and loaded and self.current() is not self.slot.installed)

    def how_missed(self) -> str | None:
        """How its module was loaded without the hook firing, if it was."""
        module = self.variant.target.module
        if self.in_place or self.deferred or self.busy:
            return None
        if module in sys.modules and not is_importing(module):
            if getattr(spec_of(module), "_vcompat_hooked", False):
                return None
            return (
                f"{module} is already imported, by a route that bypasses import hooks: "
                "call vllm_compat.apply() again after that import"
            )
        if getattr(spec_of("__main__"), "name", None) == module:
            return f"{module} runs as __main__, where it cannot be patched: import it instead"
        return None


@dataclass(eq=False)
class PatchRecord:
    selection: Selection
    #: One of the runtime's own hooks into vLLM. It is not reported, and never fails a process.
    internal: bool = False
    #: The final state and its reason, once the patch is out of the running.
    ended: tuple[PatchState, str] | None = None
    error: BaseException | None = None
    gate_passed: bool = False
    warnings: list[str] = field(default_factory=list)
    bindings: list[Binding] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.bindings = [Binding(self, variant) for variant in self.selection.variants]
        if self.selection.state != "selected":
            self.ended = self.selection.state, self.selection.reason

    @property
    def has_failed(self) -> bool:
        return self.ended is not None and self.ended[0] == "failed"

    @property
    def awaits_gate(self) -> bool:
        return self.selection.gate is not None and not (self.gate_passed or self.ended)

    @property
    def is_wanted(self) -> bool:
        """Selected, and not turned away by its gate. Import order has no say in this."""
        return self.ended is None or self.ended[0] in ("failed", "superseded")

    def status(self) -> PatchStatus:
        def record(state: PatchState, reason: str, **flags: bool) -> PatchStatus:
            patch_id = self.selection.patch.id
            return PatchStatus(patch_id, state, reason, tuple(self.warnings), **flags)

        if self.ended:
            return record(*self.ended)
        placed = [binding for binding in self.bindings if binding.in_place]
        for binding in placed:
            if binding.busy is None and binding.is_displaced():
                target = binding.variant.target
                owner = foreign_owner(binding.current(), target.module) or "something else"
                return record(
                    "superseded", f"{target} was overwritten by {owner}", overwritten=True
                )
        for binding in self.bindings:
            if how := binding.how_missed():
                return record("pending", how, missed=True)
        waiting = dict.fromkeys(
            binding.deferred or f"waiting for the import of {binding.variant.target.module}"
            for binding in self.bindings
            if not binding.in_place
        )
        if not waiting:
            return record("active", "in place")
        progress = [f"{len(placed)} of {len(self.bindings)} targets in place"] if placed else []
        if self.awaits_gate:
            progress = [f"applies where {self.selection.gate}"]
        return record("pending", "; ".join([*progress, *waiting]))
