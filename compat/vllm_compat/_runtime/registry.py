"""Taking each selected patch from `pending` to its final state."""

from __future__ import annotations

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from vllm_compat._declare.gates import NotYet, is_importing, platform_chooser
from vllm_compat._declare.target import Target
from vllm_compat._errors import PatchError
from vllm_compat._runtime import import_hook, log, vetting
from vllm_compat._runtime.building import Refusal
from vllm_compat._runtime.entry import Binding, PatchRecord
from vllm_compat._runtime.owners import foreign_owner, root_of
from vllm_compat._runtime.pristine import LoadedModules
from vllm_compat._runtime.slot import Unready, locate
from vllm_compat._runtime.stacks import LayerError, Stack, Stacks
from vllm_compat._select.selection import Environment, PatchState, conflict, failure

_PATIENCE_SECONDS = 5.0


def _is_cycle(error: BaseException | None) -> bool:
    """Whether an import in patch code met a half-imported module, and so may work later."""
    if isinstance(error, ImportError):
        return bool(error.name and is_importing(error.name))
    if isinstance(error, AttributeError):
        return "circular import" in str(error) and any(map(is_importing, list(sys.modules)))
    return isinstance(error, Unready)


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"


class Registry:
    def __init__(
        self, entries: Sequence[PatchRecord], subject: Environment, watcher: import_hook.Watcher
    ) -> None:
        self.entries, self.subject, self._watcher = entries, subject, watcher
        self.stacks = Stacks()
        self._by_module: dict[str, list[Binding]] = defaultdict(list)
        self._deferred: set[Binding] = set()
        self._logged: set[PatchRecord] = set()
        #: Whether failures raise. If not, each is logged once.
        self.raises = False
        for entry in entries:
            for binding in entry.bindings:
                variant = binding.variant
                for target in filter(None, (variant.target, variant.repairs)):
                    self._by_module[target.module].append(binding)

    def catch_up(self, *, all_gates: bool = False) -> None:
        """Arm the hooks, and apply what waits for a module that is already there."""
        self._watcher.names.update(self._by_module)
        self._watcher.arm()
        for module in self._by_module:
            self._watcher.await_running(module)
        for entry in self.entries:
            if all_gates or entry.selection.refusal:
                self.open_gate(entry)
        bindings = [binding for entry in self.entries for binding in entry.bindings]
        for binding in bindings:
            self._reclaim(binding)
        self._advance(bindings, None)
        self._wait_for_other_threads(bindings)
        for binding in bindings:
            if not binding.entry.ended and (how := binding.how_missed()):
                self._warn(binding.entry, how)
        self.report(self.entries)

    def _wait_for_other_threads(self, bindings: list[Binding]) -> None:
        """Briefly only: they may in turn be waiting for an import that this thread has begun."""
        deadline, free = time.monotonic() + _PATIENCE_SECONDS, (None, threading.get_ident())
        for binding in bindings:
            while binding.busy not in free and not is_importing(binding.variant.target.module):
                if time.monotonic() > deadline:
                    return
                time.sleep(0.002)

    def on_import(self, module: str) -> None:
        own = self._by_module.get(module, [])
        for binding in own:
            if binding.variant.target.module == module and binding.is_displaced():
                self._detach(binding)  # The module ran again: a reload, or a fresh import.
            self._reclaim(binding)
        bindings = [*own, *self._deferred.copy()]
        self._advance(bindings, module)
        self.report(binding.entry for binding in bindings)

    def revert(self) -> None:
        with self.stacks.lock:
            for entry in self.entries:
                entry.ended = "skipped", "reverted"
        # Newest first: a repair sits on a foreign function that may hold an older layer.
        self._settle(list(self.stacks.all.values()), None)

    def after_fork(self) -> None:
        """Forget the threads that did not come along, and let their work be picked up again."""
        self.stacks.lock = threading.RLock()
        me = threading.get_ident()
        for stack in self.stacks.all.values():
            stack.builders &= {me}
        for entry in self.entries:
            for binding in entry.bindings:
                if binding.busy not in (None, me):
                    binding.busy = None
                    if not binding.in_place:
                        self._detach(binding)

    def report(self, entries: Iterable[PatchRecord]) -> None:
        failed = [entry for entry in dict.fromkeys(entries) if entry.has_failed]
        fatal = [entry for entry in failed if self.raises and not entry.internal]
        for entry in failed:
            if entry not in fatal and entry not in self._logged:
                self._logged.add(entry)
                log.warn(entry.status().reason)
        if fatal:
            raise PatchError("\n".join(entry.status().reason for entry in fatal)) from fatal[
                0
            ].error

    def open_gate(self, entry: PatchRecord) -> bool:
        """Decide whether a patch applies on this machine. False also while that must wait."""
        selection = entry.selection
        if entry.ended or entry.gate_passed:
            return not entry.ended
        try:
            if selection.gate is not None and not selection.gate.is_open():
                self._end(entry, "skipped", f"applies only where {selection.gate}")
            elif selection.refusal:
                self._end(entry, "failed", selection.refusal)
            else:
                entry.gate_passed = True
        except Exception as error:
            if isinstance(error, NotYet) or _is_cycle(error):
                for binding in entry.bindings:
                    self._defer(binding, f"its gate waits: {error}")
            elif isinstance(error, ModuleNotFoundError) and error.name in (
                "vllm",
                "vllm.platforms",
            ):
                self._end(entry, "skipped", f"no vLLM platform to tell whether {selection.gate}")
            else:
                cause = f"its gate ({selection.gate}) raised {_cause(error)}"
                self._fail(entry, selection.variants[0].target, cause, error)
        if entry.gate_passed:
            for binding in entry.bindings:
                binding.deferred = None
                self._deferred.discard(binding)
        return entry.gate_passed

    def _end(self, entry: PatchRecord, state: PatchState, reason: str) -> None:
        with self.stacks.lock:
            entry.ended = entry.ended or (state, reason)
            self._deferred.difference_update(entry.bindings)

    def _fail(
        self, entry: PatchRecord, target: Target, cause: str, error: BaseException | None = None
    ) -> None:
        entry.error = entry.error or (None if isinstance(error, Refusal) else error)
        if entry.internal:
            reason = f"cannot hook {target}: {cause}. {entry.selection.patch.why}"
        else:
            reason = failure(entry.selection.patch, target, cause)
        self._end(entry, "failed", reason)

    def _warn(self, entry: PatchRecord, message: str) -> None:
        if not entry.internal and message not in entry.warnings:
            entry.warnings.append(message)
            log.warn(f"Patch {entry.selection.patch.id}: {message}.")

    def _defer(self, binding: Binding, reason: str) -> None:
        """Try again at the end of each import that is running now."""
        binding.deferred = reason
        self._deferred.add(binding)
        for name in list(sys.modules):
            self._watcher.await_running(name)
        if chooser := platform_chooser():
            import_hook.after_return(chooser, self._retry_quietly)

    def _retry_quietly(self) -> None:
        """Runs where nothing can be raised. A failure is raised at the next checkpoint."""
        try:
            self.on_import("")
        except PatchError as error:
            log.warn(str(error))

    def _detach(self, binding: Binding) -> None:
        """Let a binding find its slot anew. A layer that it has built stays until revert."""
        with self.stacks.lock:
            if binding.slot and not binding.in_place:
                self.stacks.all[binding.slot].wanted.remove(binding)
            binding.slot, binding.in_place = None, False

    def _reclaim(self, binding: Binding) -> None:
        """Go back on top, if the package that this variant repairs has taken the symbol."""
        repairs = binding.variant.repairs
        if repairs and binding.in_place and binding.is_displaced():
            owner = foreign_owner(binding.current(), binding.variant.target.module)
            if owner and root_of(owner) == repairs.root:
                self._detach(binding)

    def _advance(self, bindings: Iterable[Binding], just_imported: str | None) -> None:
        candidates = list(dict.fromkeys(bindings))
        for entry in dict.fromkeys(b.entry for b in candidates if b.deferred):
            self.open_gate(entry)
        with self.stacks.lock:
            ready = [
                binding
                for binding in candidates
                if not (binding.entry.ended or binding.slot or binding.busy)
                and sys.modules.get(binding.variant.target.module) is not None
                and not is_importing(binding.variant.target.module)
            ]
            for binding in ready:
                binding.busy = threading.get_ident()
        try:
            # A swapped class has to be in place before its methods are looked up.
            for depth in sorted({binding.position[0] for binding in ready}):
                level = sorted(
                    (b for b in ready if b.position[0] == depth), key=lambda b: b.position
                )
                dirty = [stack for binding in level for stack in self._attach(binding)]
                self._settle(dirty, just_imported)
                for binding in level:
                    if binding.in_place and not binding.entry.ended:
                        self._advise(binding, late=binding.variant.target.module != just_imported)
        finally:
            for binding in ready:
                binding.busy = None

    def _attach(self, binding: Binding) -> list[Stack]:
        """Give a binding its slot, or end its patch. Returns the stacks that this changes."""
        entry, target = binding.entry, binding.variant.target
        if not self.open_gate(entry):
            return []
        binding.deferred = None
        self._deferred.discard(binding)
        affected = [entry]
        try:
            self._judge_on_live_objects(entry)
            if not entry.ended:
                owner, name = locate(target)
                with self.stacks.lock:
                    stack = self.stacks.find(owner, name, target)
                other = vetting.other_owner(binding, stack.slot, self.stacks)
                repairs = binding.variant.repairs
                if other and not (repairs and root_of(other) == repairs.root):
                    self._end(entry, "superseded", f"{other} owns {target}")
                elif rival := vetting.rival(binding, stack):
                    self._fail(entry, target, conflict(rival.selection.patch))
                    self._fail(rival, target, conflict(entry.selection.patch))
                    affected.append(rival)
                else:
                    vetting.refuse(binding, stack.slot)
                    with self.stacks.lock:
                        if other:
                            self.stacks.follow_aliases(stack)
                        stack.wanted.append(binding)
                        binding.slot = stack.slot
                        entry.slots.append(stack.slot)
                    return [stack]
        except Exception as error:
            if _is_cycle(error):
                self._defer(binding, "waiting for an import cycle to end")
            else:
                self._fail(entry, target, _cause(error), error)
        return [self.stacks.all[slot] for one in affected for slot in one.slots]

    def _judge_on_live_objects(self, entry: PatchRecord) -> None:
        patch = entry.selection.patch
        if entry.selection.undecided and not entry.slots:
            upstream = LoadedModules(self.subject.version, list(self.stacks.all))
            if patch.remove_when.holds(upstream, patch.package):
                self._end(entry, "obsolete", f"no longer needed: {patch.removal}")

    def _settle(self, dirty: list[Stack], just_imported: str | None) -> None:
        """Bring stacks in line. A layer that fails takes the rest of its patch out again."""
        touched = dict.fromkeys(dirty)
        pending, interrupt = list(touched), None
        while pending:
            stack = pending.pop()
            try:
                self.stacks.sync(stack)
            except LayerError as failed:
                binding, error = failed.binding, failed.__cause__ or failed
                if _is_cycle(error) and binding.slot and not binding.in_place:
                    self._detach(binding)
                    self._defer(binding, "waiting for an import cycle to end")
                    pending.append(stack)
                    continue
                if not isinstance(error, Exception):
                    interrupt = error
                if not binding.entry.ended or stack.layers():
                    self._fail(binding.entry, binding.variant.target, _cause(error), error)
                    undone = [self.stacks.all[slot] for slot in binding.entry.slots]
                    pending += undone
                    touched.update(dict.fromkeys(undone))
        self.stacks.sweep(reversed(touched), just_imported)
        if interrupt:
            raise interrupt

    def _advise(self, binding: Binding, *, late: bool) -> None:
        entry, slot, target = binding.entry, binding.slot, binding.variant.target
        if slot is None or entry.internal:
            return
        if binding.variant in entry.selection.unreviewed:
            self._warn(
                entry, f"applied to {target}, but {self.subject.not_reviewed(binding.variant)}"
            )
        for message in vetting.advice(binding, self.stacks.all[slot], late=late):
            self._warn(entry, message)
