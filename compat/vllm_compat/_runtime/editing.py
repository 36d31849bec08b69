"""Keeping the text that modules run in line with the patches that edit it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from vllm_compat import _settings
from vllm_compat._declare.gates import is_importing
from vllm_compat._declare.sources import Diff, SourceChange
from vllm_compat._runtime.entry import PatchRecord
from vllm_compat._runtime.loader import Edition, Unswappable, editions, running, spec_in_use
from vllm_compat._select.environment import Environment
from vllm_compat._select.selection import ALREADY_THERE

if TYPE_CHECKING:
    from vllm_compat._resolve.edits import Rewritten

Changes = Mapping[str, Sequence[SourceChange]]
_AS_THE_PARENT = "inherited"
_EARLIER = (
    f"Set {_settings.EARLY}=1, or import vllm_compat.auto before vLLM, so that the module is "
    "edited before it runs"
)


class Editor:
    def __init__(
        self,
        entries: Sequence[PatchRecord],
        subject: Environment,
        before_import: Callable[[str], None],
    ) -> None:
        self.entries = {entry.selection.patch.id: entry for entry in entries}
        self._subject, self._before_import = subject, before_import
        self._last: tuple[object, Changes, Rewritten] | None = None

    def sync(self, only: str | None = None) -> list[PatchRecord]:
        """Apply the edits that are due, and take out the others. Returns the patches that ended.

        `only` is the one module that is new since the last call. It runs no gate and no patch
        code, so it may hold a lock.
        """
        with editions.lock:
            editions.before_import = self._before_import
            standing = [entry for entry in self.entries.values() if entry.is_editing]
            while not self._try_sync(only):
                only = None
            self._tell_children()
            return [entry for entry in standing if entry.ended]

    def after_fork(self) -> None:
        editions.lock = threading.RLock()

    def _tell_children(self) -> None:
        """A child process imports vLLM in another order, in which a plugin may come too late."""
        if editions.wanted:
            os.environ.setdefault(_settings.EARLY, _AS_THE_PARENT)
        elif not editions.undecided and os.environ.get(_settings.EARLY) == _AS_THE_PARENT:
            del os.environ[_settings.EARLY]

    def _try_sync(self, only: str | None) -> bool:
        entries = {name: entry for name, entry in self.entries.items() if entry.is_editing}
        due = {name: e.selection.edits for name, e in entries.items() if not e.awaits_gate}
        undecided = {m for e in entries.values() if e.awaits_gate for m in e.selection.modules}
        if not (due or editions.files):
            editions.want({}, undecided)
            self._last = None
            return True
        if only and self._last and self._last[0] == (due, undecided):
            _, changes, plan = self._last
            names, concerned = [only], [n for n in due if only in entries[n].edited_modules]
        else:
            changes = {**self._lasting(due), **due}
            plan = self._subject.rewrite(changes)
            if not self._judge(plan, due):
                return False
            editions.want(_editions(plan, changes), undecided)
            self._last = (due, undecided), changes, plan
            names, concerned = list({*editions.wanted, *editions.files}), list(due)
        loaded = [name for name in names if name in sys.modules or spec_in_use(name)]
        cautions: dict[str, list[str]] = {}
        while loaded:
            try:
                cautions = editions.align(loaded)
                break
            except Unswappable as refusal:
                if self._blame(refusal, changes, due):
                    return False
                loaded.remove(refusal.module)  # It cannot go back, and keeps what it has.
        for name in concerned:
            self._record(entries[name], plan, cautions)
        if not only:
            self._warn_of_leftovers(due)
            editions.forget_unloaded()
        return True

    def _judge(self, plan: Rewritten, due: Changes) -> bool:
        """End the patches that do not fit. False if there were any."""
        fits = True
        for name in due:
            entry, outcome = self.entries[name], plan.outcomes[name]
            if outcome.mismatches:
                entry.fail(outcome.mismatches[0].change, outcome.reason)
            elif outcome.verdict == "upstream" and not entry.bindings:
                entry.ended = "obsolete", ALREADY_THERE
            fits = fits and not entry.ended
        return fits

    def _text(self, changes: Changes, edition: Edition) -> str | None:
        file = self._subject.rewrite(changes).files.get(edition.file.path)
        return file.after if file else edition.file.before

    def _lasting(self, due: Changes) -> Changes:
        """Patches that are over, but stay whole: a class or module has already run their text."""
        lasting = {}
        for module in editions.files:
            edition = running(module)
            for name in edition.patches.keys() - due.keys() if edition else ():
                if edition and self._goes_beyond_bodies(name, edition.patches, edition):
                    lasting[name] = edition.patches[name]
        return lasting

    def _goes_beyond_bodies(self, name: str, changes: Changes, edition: Edition) -> bool:
        from vllm_compat._runtime.hotswap import only_bodies_differ

        # Among those before it, which a diff may build on.
        names = list(changes)
        earlier = {other: changes[other] for other in names[: names.index(name)]}
        without = self._text(earlier, edition)
        return not only_bodies_differ(
            without, self._text({**earlier, name: changes[name]}, edition)
        )

    def _blame(self, refusal: Unswappable, changes: Changes, due: Changes) -> bool:
        """Fail the patches that come too late for a module. False if none is new to it."""
        module = refusal.module
        edition, now = editions.wanted.get(module), running(module)
        if edition is None:
            return False
        in_force = now.patches if now else {}
        new = [n for n in edition.patches if n in due and not _same(in_force.get(n), due[n])]
        too_deep = [n for n in new if self._goes_beyond_bodies(n, edition.patches, edition)]
        for name in too_deep or new:
            cause = f"{module} is already imported, and {refusal}. {_EARLIER}"
            self.entries[name].fail(module, cause)
        return bool(new)

    def _record(self, entry: PatchRecord, plan: Rewritten, cautions: dict[str, list[str]]) -> None:
        name = entry.selection.patch.id
        outcome = plan.outcomes[name]
        entry.edited_functions = outcome.functions
        states = {}
        for file in filter(None, map(plan.files.get, outcome.files)):
            module, edition = file.module, running(file.module)
            if file.after is not None:
                is_edited = edition is not None and name in edition.patches
                states[module] = is_edited and not is_importing(module)
            for caution in cautions.get(module, ()):
                if any(caution.startswith(f"{f.name} ") for f in outcome.functions):
                    entry.warn(f"{caution}. {_EARLIER}")
        entry.edited_modules = states

    def _warn_of_leftovers(self, due: Changes) -> None:
        for module in editions.files:
            edition = running(module)
            for name in edition.patches.keys() - due.keys() if edition else ():
                if name in self.entries and not is_importing(module):
                    self.entries[name].warn(
                        f"{module} has already run with its edits, which stay until a restart"
                    )


def _same(one: Sequence[SourceChange] | None, other: Sequence[SourceChange]) -> bool:
    """Across sessions, in which a pack's objects may have been made anew."""
    from vllm_compat._resolve.diffs import read_diff

    def content(change: SourceChange) -> object:
        return read_diff(change) if isinstance(change, Diff) else (change.old, change.new)

    return one is not None and list(map(content, one)) == list(map(content, other))


def _editions(plan: Rewritten, changes: Changes) -> dict[str, Edition]:
    authors: dict[str, dict[str, Sequence[SourceChange]]] = {path: {} for path in plan.files}
    for name, outcome in plan.outcomes.items():
        for path in outcome.files:
            authors.get(path, {})[name] = changes[name]
    # Where a module becomes a package, the file that is created has the last word.
    files = sorted(plan.files.values(), key=lambda file: file.after is not None)
    return {file.module: Edition(file, authors[file.path]) for file in files}
