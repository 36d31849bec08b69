"""Telling the operator what has happened to a patch: each thing once, or by raising."""

from __future__ import annotations

from collections.abc import Iterable

from vllm_compat._errors import PatchError
from vllm_compat._runtime import log, rivals
from vllm_compat._runtime.entry import Loss, PatchRecord
from vllm_compat._runtime.stacks import Stacks


class Reporter:
    def __init__(self, stacks: Stacks) -> None:
        #: Whether failures raise. If not, each is logged once.
        self.raises = False
        self.reported_failures: set[PatchRecord] = set()
        self._logged: set[tuple[PatchRecord, str]] = set()
        self._stacks = stacks

    def report(self, entries: Iterable[PatchRecord]) -> None:
        """Log what is new, and raise if a patch has failed."""
        fatal = []
        for entry in dict.fromkeys(entries):
            for warning in entry.warnings:
                self._log_once(entry, warning)
            if entry.has_stood_down:
                self._log_once(entry, entry.status().reason)
            if not entry.has_failed:
                continue
            if self.raises and not entry.internal:
                fatal.append(entry)
            elif entry not in self.reported_failures:
                log.warn(entry.status().reason)
            self.reported_failures.add(entry)
        if fatal:
            reasons = "\n".join(entry.status().reason for entry in fatal)
            raise PatchError(reasons) from fatal[0].error

    def notice_losses(self, entries: Iterable[PatchRecord]) -> list[tuple[PatchRecord, Loss]]:
        """Log what other packages have taken. It runs no patch, so any thread may call it."""
        lost = []
        for entry in dict.fromkeys(entries):
            if entry.internal or entry.ended:
                continue
            entry.lost_edit = rivals.lost_edit(entry, self._stacks)
            if any(rivals.to_go_over(b) for b in entry.bindings if b.stays_over):
                continue  # The next checkpoint puts it back on top.
            for loss in entry.losses():
                message = rivals.describe(entry, loss)
                if loss.is_partial:
                    entry.warn(message)
                else:
                    lost.append((entry, loss))
                self._log_once(entry, message)
        return lost

    def _log_once(self, entry: PatchRecord, message: str) -> None:
        if (entry, message) not in self._logged:
            self._logged.add((entry, message))
            log.warn(f"Patch {entry.selection.patch.id}: {message.rstrip('.')}.")
