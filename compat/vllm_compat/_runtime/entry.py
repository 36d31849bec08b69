"""What the runtime knows about one patch, and the record that it reports."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from vllm_compat._declare.gates import is_importing, spec_of
from vllm_compat._declare.patch import Variant
from vllm_compat._declare.target import Target
from vllm_compat._runtime import displacement, kernels
from vllm_compat._runtime.building import Refusal
from vllm_compat._runtime.displacement import Newcomer
from vllm_compat._runtime.slot import Slot
from vllm_compat._select.selection import STOOD_DOWN, PatchState, Selection, failure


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


class Loss(NamedTuple):
    """Calls that no longer reach a patch."""

    target: Target
    how: str
    #: Whether other calls still do.
    is_partial: bool = False


class _Seen:
    """Equal by identity. In a plain list, the object would be taken for one that a table holds."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Seen) and other.value is self.value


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
    #: What it has built. More than one if it has moved on top of another package's change.
    layers: list[Any] = field(default_factory=list)
    #: The last answer of `newcomers`, with the objects that it was about.
    _seen: tuple[list[_Seen], list[Newcomer]] = ([], [])

    @property
    def position(self) -> tuple[int, bool, bool, int, str]:
        """Classes before their methods; in a slot, a replacement first and then wraps by order.

        Those that may have to move on top of another package are outermost, and so free to.
        """
        patch, variant = self.entry.selection.patch, self.variant
        is_outer = bool(self.stays_over) or self.entry.internal
        return len(variant.target.path), variant.action == "wrap", is_outer, patch.order, patch.id

    @property
    def stays_over(self) -> str | None:
        """The package whose changes to the target this goes on top of."""
        return self.variant.over or (self.variant.repairs and self.variant.repairs.root)

    def current(self) -> Any:
        """What the target's name leads to now."""
        return displacement.resolved(self.variant.target)[1]

    def is_displaced(self) -> bool:
        module = self.variant.target.module
        loaded = module in sys.modules and not is_importing(module)
        return bool(self.slot and loaded and self.current() is not self.slot.installed)

    def newcomers(self) -> tuple[list[Newcomer], bool]:
        """What has taken the target's place, and whether some calls go past all of that."""
        target = self.variant.target
        if not self.in_place or self.busy is not None or self.supplier():
            return [], True
        if self.is_displaced():
            places, is_partial = [target], False
        else:
            places, is_partial = displacement.swaps(target)
        values = [_Seen(value) for place in places for value in displacement.resolved(place)]
        if values != self._seen[0]:
            self._seen = values, [displacement.newcomer(p, target, self._built) for p in places]
        return self._seen[1], is_partial

    def _built(self, value: object) -> bool:
        """Whether this is the patch's code for the target, under whichever name it was put."""
        variant = self.variant
        same = (
            b for b in self.entry.bindings if b.variant.implementation is variant.implementation
        )
        return any(value is layer for binding in same for layer in binding.layers)

    def supplier(self) -> str | None:
        """The platform whose own kernel stands where this would. That is no loss."""
        if not (self.variant.kernel and self.in_place):
            return None
        return kernels.supplier(self.current(), self.variant.target.module)

    def loss(self) -> Loss | None:
        target = self.variant.target
        newcomers, is_partial = self.newcomers()
        lost = [one for one in newcomers if not one.references]
        if lost and lost[0].place == target:
            return Loss(target, f"{target} was overwritten by {lost[0].owner or 'something else'}")
        lost = [one for one in lost if one.owner]
        if not lost:
            return None
        how = f"{lost[0].owner} has put {lost[0].place} in the place of {target}"
        return Loss(target, how, is_partial or len(lost) < len(newcomers))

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
    #: The modules that it edits, each with whether it runs the edited text, and the functions.
    edited_modules: dict[str, bool] = field(default_factory=dict)
    edited_functions: tuple[Target, ...] = ()
    #: Found by the registry, which knows the other patches.
    lost_edit: Loss | None = None

    def __post_init__(self) -> None:
        self.bindings = [Binding(self, variant) for variant in self.selection.variants]
        self.edited_modules = dict.fromkeys(self.selection.modules, False)
        if self.selection.state != "selected":
            self.ended = self.selection.state, self.selection.reason

    def fail(self, target: object, cause: str, error: BaseException | None = None) -> None:
        patch = self.selection.patch
        self.error = self.error or (None if isinstance(error, Refusal) else error)
        if self.internal:
            self.ended = self.ended or ("failed", f"cannot hook {target}: {cause}. {patch.why}")
        else:
            self.ended = self.ended or failure(patch, target, cause)

    def warn(self, message: str) -> None:
        """The registry logs it."""
        if not self.internal and message not in self.warnings:
            self.warnings.append(message)

    @property
    def has_stood_down(self) -> bool:
        return self.ended is not None and self.ended[1].startswith(STOOD_DOWN)

    @property
    def has_failed(self) -> bool:
        return self.ended is not None and self.ended[0] == "failed"

    @property
    def is_editing(self) -> bool:
        return bool(self.selection.edits) and not self.ended

    @property
    def awaits_gate(self) -> bool:
        return self.selection.gate is not None and not (self.gate_passed or self.ended)

    @property
    def is_wanted(self) -> bool:
        """Selected, and not turned away by its gate. Import order has no say in this."""
        return (
            self.ended is None or self.ended[0] in ("failed", "superseded") or self.has_stood_down
        )

    def losses(self) -> list[Loss]:
        found = [*(binding.loss() for binding in self.bindings), self.lost_edit]
        return [] if self.ended else [loss for loss in found if loss]

    def status(self) -> PatchStatus:
        def record(state: PatchState, reason: str, **flags: bool) -> PatchStatus:
            patch_id = self.selection.patch.id
            warnings = (*self.warnings, *[reason] * self.has_stood_down)
            return PatchStatus(patch_id, state, reason, warnings, **flags)

        if self.ended:
            return record(*self.ended)
        for loss in self.losses():
            if not loss.is_partial:
                state: PatchState = "failed" if self.selection.patch.required else "superseded"
                return record(state, loss.how, overwritten=True)
        for binding in self.bindings:
            if how := binding.how_missed():
                return record("pending", how, missed=True)
        waiting = [module for module, is_edited in self.edited_modules.items() if not is_edited]
        waiting = [f"waiting for the import of {module}" for module in waiting]
        for binding in self.bindings:
            if not binding.in_place:
                module = binding.variant.target.module
                waiting.append(binding.deferred or f"waiting for the import of {module}")
        if not waiting:
            return record(*self._in_place())
        targets = len(self.bindings) + len(self.edited_modules)
        progress = [f"{targets - len(waiting)} of {targets} targets in place"]
        if self.awaits_gate:
            progress = [f"applies where {self.selection.gate}"]
        elif len(waiting) == targets:
            progress = []
        return record("pending", "; ".join([*progress, *dict.fromkeys(waiting)]))

    def _in_place(self) -> tuple[PatchState, str]:
        supplied, notes = [], []
        for binding in self.bindings:
            if supplier := binding.supplier():
                supplied.append(f"{supplier} supplies {binding.variant.target}")
            for one in binding.newcomers()[0]:
                if one.owner and one.references and one.place == binding.variant.target:
                    notes.append(f"{one.owner} has taken {one.place}, and calls the patch")
        if supplied and len(supplied) == len(self.bindings) and not self.edited_modules:
            return "superseded", "; ".join(supplied)
        return "active", "; ".join(["in place", *supplied, *notes])
