"""Taking each selected patch from `pending` to its final state."""

from __future__ import annotations

import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from vllm_compat._declare.gates import NotYet, is_importing, platform_chooser
from vllm_compat._errors import PatchError
from vllm_compat._runtime import displacement, import_hook, log, rivals, vetting
from vllm_compat._runtime.building import Refusal
from vllm_compat._runtime.entry import Binding, PatchRecord
from vllm_compat._runtime.owners import root_of
from vllm_compat._runtime.pristine import LoadedModules
from vllm_compat._runtime.reporting import Reporter
from vllm_compat._runtime.slot import Unready, locate
from vllm_compat._runtime.stacks import LayerError, Stack, Stacks
from vllm_compat._select.environment import Environment
from vllm_compat._select.selection import PatchState, conflict, is_optional

if TYPE_CHECKING:
    from vllm_compat._runtime.editing import Editor

_PATIENCE_SECONDS = 5.0


def _is_cycle(error: BaseException | None) -> bool:
    """Whether an import in patch code met a half-imported module, and so may work later."""
    if isinstance(error, ImportError):
        return bool(error.name and is_importing(error.name))
    if isinstance(error, AttributeError):
        return "circular import" in str(error) and any(map(is_importing, list(sys.modules)))
    return isinstance(error, Unready) or type(error).__name__ == "_DeadlockError"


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
        self.reporter = Reporter(self.stacks)
        displacement.forget_modules()
        for entry in entries:
            for binding in entry.bindings:
                variant = binding.variant
                for target in filter(None, (variant.target, variant.repairs)):
                    self._by_module[target.module].append(binding)
        self._editing = [entry for entry in entries if entry.selection.edits and not entry.ended]
        self._edited = {module for entry in self._editing for module in entry.selection.modules}
        self._asking = threading.local()
        self.editor: Editor | None = None
        if self._editing:
            from vllm_compat._runtime import editing

            self.editor = editing.Editor(entries, subject, self._before_import)

    def catch_up(self, *, all_gates: bool = False) -> None:
        """Arm the hooks, and apply what waits for a module that is already there."""
        modules = {*self._by_module, *self._edited}
        self._watcher.names.update(modules)
        self._watcher.packages.update(rivals.packages_to_watch(self.entries))
        self._watcher.arm()
        for module in modules:
            self._watcher.await_running(module)
        self._sync_edits()
        for entry in self.entries:
            is_due = any(module in sys.modules for module in entry.selection.modules)
            if all_gates or entry.selection.refusal or is_due:
                self.open_gate(entry)
        self._sync_edits()
        bindings = [binding for entry in self.entries for binding in entry.bindings]
        self._advance(bindings, None)
        self._advance(self._reclaim(self.entries), None)
        self._wait_for_other_threads(bindings)
        for binding in bindings:
            if not binding.entry.ended and (how := binding.how_missed()):
                binding.entry.warn(how)
        self._judge_losses(self.entries)
        self.reporter.report(self.entries)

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
        editing = self._entries_that_edit(module)
        if editing:
            for entry in editing:
                self.open_gate(entry)
            editing += self._sync_edits(module)
        for binding in own:
            if binding.variant.target.module == module and binding.is_displaced():
                self._detach(binding)  # The module ran again: a reload, or a fresh import.
        is_a_patcher = self._watcher.watches_package_of(module) and rivals.is_outermost(module)
        touched = self.entries if is_a_patcher else [*editing, *(b.entry for b in own)]
        bindings = [*own, *self._deferred.copy()]
        self._advance(bindings, module)
        self._advance(self._reclaim(touched), module)
        if is_a_patcher:
            self._judge_losses(self.entries)
        elif own:  # One of those may have replaced an edited function.
            self._judge_losses(editing)
        others = [entry for entry in touched if entry not in self.reporter.reported_failures]
        self.reporter.report([*editing, *(binding.entry for binding in bindings), *others])

    def _entries_that_edit(self, module: str) -> list[PatchRecord]:
        """Those that edit this module, and those that wait for a gate with a module loaded."""
        found = []
        for entry in self._editing:
            modules = entry.selection.modules
            if module in modules or (
                entry.awaits_gate and not sys.modules.keys().isdisjoint(modules)
            ):
                found.append(entry)
        return found

    def _before_import(self, module: str) -> None:
        """An edit has to be decided before its module runs. A gate may import that module."""
        asking = vars(self._asking)
        for entry in self._editing:
            name = entry.selection.patch.id
            if module in entry.selection.modules and name not in asking:
                asking[name] = True
                try:
                    self.open_gate(entry)
                finally:
                    del asking[name]
        self._sync_edits()

    def _sync_edits(self, only: str | None = None) -> list[PatchRecord]:
        """Returns the patches that this has ended, whose other changes are taken out too."""
        ended = self.editor.sync(only) if self.editor else []
        if stacks := [self.stacks.all[slot] for entry in ended for slot in entry.slots]:
            self._settle(stacks, None)
        return ended

    def revert(self, *, keep_edits: bool = False) -> None:
        with self.stacks.lock:
            for entry in self.entries:
                entry.ended = "skipped", "reverted"
            stacks = list(self.stacks.all.values())
        if keep_edits:
            self.editor = None
        # Newest first: a repair sits on a foreign function that may hold an older layer.
        self._settle(stacks, None)
        self._sync_edits()
        self.reporter.report(self.entries)

    def after_fork(self) -> None:
        """Forget the threads that did not come along, and let their work be picked up again."""
        self.stacks.lock = threading.RLock()
        if self.editor:
            self.editor.after_fork()
        me = threading.get_ident()
        for stack in self.stacks.all.values():
            stack.builders &= {me}
        for entry in self.entries:
            for binding in entry.bindings:
                if binding.busy not in (None, me):
                    binding.busy = None
                    if not binding.in_place:
                        self._detach(binding)

    def _judge_losses(self, entries: Iterable[PatchRecord]) -> None:
        for entry, loss in self.reporter.notice_losses(entries):
            if entry.selection.patch.required:
                self._supersede(entry, loss.target, loss.how)
                self._settle([self.stacks.all[slot] for slot in entry.slots], None)
                self._sync_edits()

    def open_gate(self, entry: PatchRecord) -> bool:
        """Decide whether a patch applies on this machine. False also while that must wait."""
        selection = entry.selection
        if entry.ended or entry.gate_passed:
            return not entry.ended
        try:
            if selection.gate is not None and not selection.gate.is_open():
                self._end(entry, "skipped", f"applies only where {selection.gate}")
            elif selection.refusal:
                self._end(entry, *selection.refusal)
            else:
                entry.gate_passed = True
        except Exception as error:
            if isinstance(error, NotYet) or _is_cycle(error):
                for binding in entry.bindings:
                    self._defer(binding, f"its gate waits: {error}", error)
                if selection.edits:
                    self._try_again_later(error)
            elif isinstance(error, ModuleNotFoundError) and error.name in (
                "vllm",
                "vllm.platforms",
            ):
                self._end(entry, "skipped", f"no vLLM platform to tell whether {selection.gate}")
            else:
                cause = f"its gate ({selection.gate}) raised {_cause(error)}"
                self._fail(entry, selection.first, cause, error)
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
        self, entry: PatchRecord, target: object, cause: str, error: BaseException | None = None
    ) -> None:
        with self.stacks.lock:
            entry.fail(target, cause, error)
            self._deferred.difference_update(entry.bindings)

    def _supersede(self, entry: PatchRecord, target: object, how: str) -> None:
        if entry.selection.patch.required:
            self._fail(entry, target, f"it is required, and {how}")
        else:
            self._end(entry, "superseded", how)

    def _defer(self, binding: Binding, reason: str, error: BaseException) -> None:
        binding.deferred = reason
        self._deferred.add(binding)
        self._try_again_later(error)

    def _try_again_later(self, error: BaseException) -> None:
        """At the end of each import that is running now, or that another thread waits to begin."""
        self._watcher.names.update(re.findall(r"_ModuleLock\('([\w.]+)'\)", str(error)))
        self._watcher.await_all_running()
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

    def _reclaim(self, entries: Iterable[PatchRecord]) -> list[Binding]:
        """Free the wraps that go on top of a package which has taken their target. Returns them."""
        freed = []
        for binding in [b for entry in entries for b in entry.bindings if b.stays_over]:
            for newcomer in {one.place: one for one in rivals.to_go_over(binding)}.values():
                if newcomer.place != binding.variant.target:
                    freed.append(rivals.follow(binding, newcomer))
                    continue
                with self.stacks.lock:
                    left = rivals.step_out_from_under(binding, newcomer, self.stacks)
                    self._detach(binding)
                self._settle(left, None)
                freed.append(binding)
        return freed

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
        if ready and not all(entry.is_editing for entry in self._editing):
            self._sync_edits()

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
                if other and root_of(other) != binding.stays_over:
                    self._supersede(entry, target, f"{other} owns {target}")
                elif rival := vetting.rival(binding, stack):
                    self._fail_rivals(entry, rival, target)
                    affected.append(rival)
                if not entry.ended:
                    vetting.refuse(binding, stack.slot)
                    with self.stacks.lock:
                        if other:
                            self.stacks.follow_aliases(stack)
                        stack.wanted.append(binding)
                        binding.slot = stack.slot
                        entry.slots.append(stack.slot)
                    return [stack, *(self.stacks.all[s] for e in affected[1:] for s in e.slots)]
        except Exception as error:
            if _is_cycle(error):
                self._defer(binding, "waiting for an import cycle to end", error)
            else:
                self._fail(entry, target, _cause(error), error)
        return [self.stacks.all[slot] for one in affected for slot in one.slots]

    def _fail_rivals(self, one: PatchRecord, other: PatchRecord, target: object) -> None:
        """Both fail, unless just one is optional and makes way."""
        optional = [entry for entry in (one, other) if is_optional(entry.selection.patch)]
        for entry in optional or (one, other):
            self._fail(entry, target, conflict((other if entry is one else one).selection.patch))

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
                    self._defer(binding, "waiting for an import cycle to end", error)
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
        for stack in touched:
            for binding, shape in stack.built:
                if all(shape.inner is not old for old in (stack.slot.base.inner, *binding.layers)):
                    binding.layers.append(shape.inner)
        if interrupt:
            raise interrupt

    def _advise(self, binding: Binding, *, late: bool) -> None:
        entry, slot, target = binding.entry, binding.slot, binding.variant.target
        if slot is None or entry.internal:
            return
        if binding.variant in entry.selection.unreviewed:
            entry.warn(f"applied to {target}, but {self.subject.not_reviewed(binding.variant)}")
        for message in vetting.advice(binding, self.stacks.all[slot], late=late):
            entry.warn(message)
